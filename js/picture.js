// What a chart's Save button writes: its plot under its title and legend, on the theme's paper.

import { wrap } from "./labels.js";
import { FONT, keyShape, legendKeys } from "./marks.js";

const [PAD, LINE, KEY] = [12, 18, 19];

/**
 * @param {HTMLCanvasElement} plot @param {number} width the plot's, in CSS pixels
 * @param {Chart} chart @param {Colours} colours
 */
export function picture(plot, width, chart, colours) {
  const canvas = document.createElement("canvas");
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const measure = (/** @type {string} */ text) => pen.measureText(text).width;
  const parts = [
    { text: chart.title, font: `600 13px ${FONT}`, colour: colours.ink, mark: undefined },
    ...[undefined, ...legendKeys(chart.marks)].map((mark) => {
      const text = mark?.legend ?? chart.subtitle;
      return { text, font: `12px ${FONT}`, colour: colours.muted, mark };
    }),
  ];
  let [across, down] = [width, 0];
  const placed = parts.flatMap(({ text, ...part }) => {
    pen.font = part.font;
    const indent = part.mark ? KEY : 0;
    return (text ? wrap(text, width - 2 * PAD - indent, measure).split("\n") : []).map((line) => {
      if (across + indent + measure(line) > width - PAD) [across, down] = [PAD, down + LINE];
      const x = across + indent;
      across = x + measure(line) + PAD;
      return { ...part, line, x, y: down };
    });
  });
  const [ratio, top] = [plot.width / width, down + PAD];
  Object.assign(canvas, { width: plot.width, height: plot.height + Math.round(ratio * top) });
  pen.fillStyle = colours.paper;
  pen.fillRect(0, 0, canvas.width, canvas.height);
  pen.drawImage(plot, 0, canvas.height - plot.height);
  pen.scale(ratio, ratio);
  for (const { font, colour, mark, line, x, y } of placed) {
    Object.assign(pen, { font, fillStyle: colour, globalAlpha: 1, textBaseline: "middle" });
    pen.fillText(line, x, y);
    if (mark) drawKey(pen, mark, colours[mark.colour], x - KEY, y);
  }
  return canvas;
}

/** @param {CanvasRenderingContext2D} pen @param {Mark} mark @param {string} colour @param {number} x @param {number} y */
function drawKey(pen, mark, colour, x, y) {
  const { shape, opacity, thickness } = keyShape(mark);
  Object.assign(pen, { fillStyle: colour, strokeStyle: colour, globalAlpha: opacity });
  pen.beginPath();
  if (shape === "circle" || shape === "ring") pen.arc(x + 7, y, 3.5, 0, 2 * Math.PI);
  else if (shape === "tick") pen.rect(x + 6, y - 5, 2, 10);
  else if (shape === "dashed") [0, 8].forEach((from) => pen.rect(x + from, y - 1, 6, 2));
  else pen.rect(x, y - thickness / 2, 14, thickness);
  if (shape === "ring") pen.stroke();
  else pen.fill();
}
