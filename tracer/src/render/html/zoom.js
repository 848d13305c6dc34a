// A click widens a frame of the flame graph to the whole width. The top frame resets it.
const frames = [...document.querySelectorAll(".flame div")].map((element) => ({
  element,
  left: parseFloat(element.style.left),
  width: parseFloat(element.style.width),
}));
for (const target of frames) {
  target.element.onclick = () => {
    for (const { element, left, width } of frames) {
      const from = Math.max(0, (left - target.left) / target.width);
      const to = Math.min(1, (left + width - target.left) / target.width);
      element.hidden = to - from < 0.001;
      element.style.left = `${100 * from}%`;
      element.style.width = `${100 * (to - from)}%`;
    }
  };
}
