import js from "@eslint/js";

const names = `AbortController AbortSignal Buffer DOMException DOMParser Response URL clearTimeout
  console document fetch getSelection location performance process setImmediate setTimeout`;
const globals = Object.fromEntries(names.split(/\s+/).map((name) => [name, "readonly"]));

export default [js.configs.recommended, { languageOptions: { globals } }];
