// On a narrow screen, a picture keeps a legible size and scrolls sideways. A tap shows all of it.
addEventListener("click", (event) => event.target.closest(".picture-frame")?.classList.toggle("whole"));

// A table that is wider than its box says so, because a phone shows no scroll bar.
const tableBoxes = new ResizeObserver((changes) => {
  requestAnimationFrame(() => changes.forEach(({ target }) => target.classList.toggle("too-wide", target.scrollWidth > target.clientWidth + 1)));
});
document.querySelectorAll("pre:has(.go), .table-wrapper").forEach((box) => tableBoxes.observe(box));
