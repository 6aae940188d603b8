import { token } from "../api.js";
import { h } from "../dom.js";

/** `denied` is the server's refusal of the present token, if there was one. */
export function signIn(denied, useToken) {
  const onsubmit = (event) => {
    event.preventDefault();
    useToken(event.target.elements.secret.value.trim());
  };
  // A header cannot carry more than printable ASCII.
  const field = {
    name: "secret",
    type: "password",
    autocomplete: "off",
    required: true,
    pattern: "[ -~]+",
  };
  const refusal = denied && token.get() && `The server refused this token: ${denied.message}`;
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    h("p.detail", "This cluster has ACLs on. The token is kept in this tab until you close it."),
    refusal && h("p.notice.bad", { role: "alert" }, refusal),
    h("label", "Secret ID of a token", h("input", field)),
    h("button.primary", "Sign in"),
  );
}
