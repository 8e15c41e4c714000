"""Charts that several views share."""
