import js from "@eslint/js";

const names = "console document DOMParser fetch getSelection location performance process setTimeout";
const globals = Object.fromEntries(names.split(" ").map((name) => [name, "readonly"]));

export default [js.configs.recommended, { languageOptions: { globals } }];
