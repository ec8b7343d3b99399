// On a narrow screen, a picture keeps a legible size and scrolls sideways. A tap shows all of it.
addEventListener("click", (event) => event.target.closest(".picture-frame")?.classList.toggle("whole"));
