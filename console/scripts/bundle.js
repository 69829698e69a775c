// Builds the console into the folder that is given. The server embeds dist/.

import { readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2];
const { dependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const licences = Object.keys(dependencies).map(
  (name) => `/*! ${name}\n\n${readFileSync(`node_modules/${name}/LICENSE`, "utf8")}*/`,
);

rmSync(outdir, { recursive: true, force: true });
await build({
  entryPoints: [
    { in: "src/main.tsx", out: "console" },
    { in: "src/styles/index.css", out: "console" },
    "src/index.html",
    "src/icon.svg",
  ],
  loader: { ".html": "copy", ".svg": "copy" },
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox121", "safari17.5"],
  footer: { js: licences.join("\n") },
  logLevel: "warning",
});
