// Browsers offer navigator.clipboard only under https, while this command works on plain http too.
const code = this.parentElement.querySelector("code");
const fill = (event) => {
  event.clipboardData.setData("text/plain", code.textContent);
  event.preventDefault();
};
window.getSelection().selectAllChildren(code);
document.addEventListener("copy", fill);
this.textContent = document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
document.removeEventListener("copy", fill);
setTimeout(() => (this.textContent = "Copy"), 2000);
