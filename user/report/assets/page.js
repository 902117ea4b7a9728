// A click on a thread's box shows its panel in place of the finding's other ones.
for (const box of document.querySelectorAll("[data-panel]")) {
  const choose = () => {
    for (const other of box.closest("section").querySelectorAll("[data-panel]")) {
      other.classList.toggle("chosen", other === box);
      document.getElementById(other.dataset.panel).hidden = other !== box;
    }
  };
  box.addEventListener("click", choose);
  box.addEventListener("focus", choose);
}
