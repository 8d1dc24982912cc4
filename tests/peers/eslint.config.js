import js from "@eslint/js";

const globals = Object.fromEntries(["console", "process", "URL"].map((name) => [name, "readonly"]));

export default [{ ignores: [".venv"] }, js.configs.recommended, { languageOptions: { globals } }];
