import js from "@eslint/js";

const globals = Object.fromEntries(["console", "fetch", "process", "URL"].map((name) => [name, "readonly"]));

export default [{ ignores: [".venv"] }, js.configs.recommended, { languageOptions: { globals } }];
