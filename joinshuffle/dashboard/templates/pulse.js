// A scheduler that has died cannot say so. The style sheet shows that when its messages stop.
const style = document.body.style;
style.removeProperty("--if-unreachable");
style.removeProperty("--unless-unreachable");
clearTimeout(window.joinshufflePulse);
window.joinshufflePulse = setTimeout(() => {
  style.setProperty("--if-unreachable", "inline-block");
  style.setProperty("--unless-unreachable", "none");
}, 1000 * {{ seconds }});
