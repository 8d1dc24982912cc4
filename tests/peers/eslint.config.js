import js from "@eslint/js";

const names = (...all) => Object.fromEntries(all.map((name) => [name, "readonly"]));

export default [
  { ignores: ["**/.conda", "**/.venv", "**/target"] },
  js.configs.recommended,
  { files: ["packaging/**", "tests/**"], languageOptions: { globals: names("console", "crypto", "fetch", "process", "URL", "URLSearchParams") } },
  { files: ["**/src/**"], languageOptions: { globals: names("document", "MessageEvent", "ResizeObserver", "window") } },
];
