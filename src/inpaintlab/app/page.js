// The brush, and the results' zoom. Gradio replaces the elements, so all listening is done on the document.

const CANVAS_WIDTH = 1600;
let drawing = null;

const strokesOf = (canvas) => (canvas.strokes ??= []);
const editor = () => document.querySelector("#editor canvas");

function redraw(canvas) {
  const scale = CANVAS_WIDTH / canvas.dataset.width;
  [canvas.width, canvas.height] = [CANVAS_WIDTH, canvas.dataset.height * scale];
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  Object.assign(pen, { lineCap: "round", lineJoin: "round", strokeStyle: "#ff2d55" });
  for (const stroke of strokesOf(canvas)) {
    pen.lineWidth = stroke.width;
    pen.beginPath();
    pen.moveTo(stroke.points[0][0] + 0.01, stroke.points[0][1]);
    stroke.points.forEach((point) => pen.lineTo(...point));
    pen.stroke();
  }
}

function addPoint(event) {
  const box = drawing.getBoundingClientRect();
  const scale = drawing.dataset.width / box.width;
  strokesOf(drawing).at(-1).points.push([event.clientX - box.left, event.clientY - box.top].map((x) => Math.round(x * scale)));
  redraw(drawing);
}

document.addEventListener("pointerdown", (event) => {
  if (event.target !== editor() || event.button) return;
  drawing = event.target;
  drawing.setPointerCapture(event.pointerId);
  const onScreen = document.querySelector("#brush input[type=range]").value;
  strokesOf(drawing).push({ width: Math.ceil((onScreen * drawing.dataset.width) / drawing.clientWidth), points: [] });
  addPoint(event);
});
document.addEventListener("pointermove", (event) => drawing && addPoint(event));
document.addEventListener("pointerup", () => (drawing = null));

window.strokesToFill = () => JSON.stringify(editor() ? strokesOf(editor()) : []);
window.strokesAfterUndo = () => {
  if (editor()) {
    strokesOf(editor()).pop();
    redraw(editor());
  }
  return document.querySelector("#results figure") ? strokesToFill() : "[]";
};

// A click shows every fill at its actual pixels, around the same point, and they scroll together.
const windows = () => document.querySelectorAll("#results .window");
document.addEventListener("click", (event) => {
  const fill = event.target.closest?.("#results .fill");
  if (!fill) return;
  const box = fill.getBoundingClientRect();
  const [x, y] = [(event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height];
  for (const each of windows()) {
    each.classList.toggle("actual");
    each.scrollTo(x * each.scrollWidth - each.clientWidth / 2, y * each.scrollHeight - each.clientHeight / 2);
  }
});
document.addEventListener(
  "scroll",
  ({ target }) => {
    if (target.matches?.("#results .window:hover")) {
      windows().forEach((each) => each === target || each.scrollTo(target.scrollLeft, target.scrollTop));
    }
  },
  true,
);
