import js from "@eslint/js";

const names = `AbortController AbortSignal Buffer DOMException DOMParser Element HTMLElement
  HTMLOptionElement Response URL clearTimeout
  console document fetch getComputedStyle getSelection location performance process setImmediate setTimeout`;
const globals = Object.fromEntries(names.split(/\s+/).map((name) => [name, "readonly"]));

export default [js.configs.recommended, { languageOptions: { globals } }];
