"""What NumPyro lacks. A printed program gets a copy of each definition here that it uses.

So these modules import nothing else from jbayes, and no two of them define one name.
"""
