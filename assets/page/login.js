// @ts-check
// Runs on the login page only. See `render_login_message` in explorer/ui/head.py.
import "./storage.js"; // Clears this tab's upload if the tab was unloaded during a sign-out.

// An iframe may be denied every cookie, so it shows a link that opens the app in a new tab.
if (self !== top) {
  const language = navigator.language.startsWith("ko") ? "ko" : "en";
  const style = document.createElement("style");
  style.textContent = `a.new-tab-link[lang="${language}"] { display: block !important; text-decoration: underline; }`;
  document.head.append(style);
}
