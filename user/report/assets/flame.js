// Zoom and search for a flame graph. Names are only ever set as text.
(() => {
  const WIDTH = 1200, CHARACTER_WIDTH = 6.7, SLACK = 1e-7;
  const status = document.getElementById("flame-status"), hint = status.textContent;
  const frames = [...document.querySelectorAll("#flame .frame")].map((element) => ({
    element,
    name: element.dataset.name,
    left: Number(element.dataset.left),
    share: Number(element.dataset.share),
    depth: Number(element.dataset.depth),
  }));
  const within = (inner, outer) =>
    inner.left >= outer.left - SLACK && inner.left + inner.share <= outer.left + outer.share + SLACK;

  function zoom(target) {
    for (const frame of frames) {
      const above = frame.depth < target.depth;
      const shown = above ? within(target, frame) : within(frame, target);
      frame.element.style.display = shown ? "" : "none";
      if (!shown) continue;
      const x = above ? 0 : ((frame.left - target.left) / target.share) * WIDTH;
      const width = above ? WIDTH : (frame.share / target.share) * WIDTH;
      const [, box, text] = frame.element.children;
      const room = Math.floor((width - 6) / CHARACTER_WIDTH), letters = [...frame.name];
      box.setAttribute("x", x);
      box.setAttribute("width", width);
      text.setAttribute("x", x + 3);
      text.textContent = room < 3 ? "" : letters.length <= room ? frame.name : letters.slice(0, room - 1).join("") + "\u2026";
    }
  }

  function search(wanted) {
    const matches = frames.filter((frame) => wanted && frame.name.toLowerCase().includes(wanted.toLowerCase()));
    for (const frame of frames) frame.element.classList.remove("match");
    // A match inside another must not count twice.
    let covered = 0, end = 0;
    for (const frame of matches.sort((a, b) => a.left - b.left)) {
      frame.element.classList.add("match");
      covered += Math.max(frame.left + frame.share - Math.max(frame.left, end), 0);
      end = Math.max(end, frame.left + frame.share);
    }
    status.textContent = wanted ? `Matched: ${(100 * covered).toFixed(1)}%` : hint;
  }

  for (const frame of frames) frame.element.addEventListener("click", () => zoom(frame));
  document.getElementById("flame-search").addEventListener("input", (event) => search(event.target.value));
})();
