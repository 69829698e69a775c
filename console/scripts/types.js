// Turns the API's published schema into the types that the console imports as "#protocol".

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { compile } from "json-schema-to-typescript";

/** The generator reads a `$ref` alone, so what stands beside one moves into an `allOf`. */
function separateReferences(_key, value) {
  if (!value?.$ref) return value;
  const { $ref, properties, required } = value;
  return properties ? { allOf: [{ $ref }, { type: "object", properties, required }] } : { $ref };
}

const object = (properties) => ({ type: "object", properties, required: Object.keys(properties) });
const text = readFileSync("../docs/protocol.schema.json", "utf8");
const { oneOf, $defs } = JSON.parse(text, separateReferences);
const requests = oneOf.find(({ title }) => title === "Request").oneOf;
const methods = requests.map(({ properties: { method, params } }) => [
  method.const,
  object({ params, result: $defs[`${method.const}.result`] }),
]);
const types = Object.entries($defs).filter(([name]) => !name.endsWith(".result"));
const root = object({
  methods: object(Object.fromEntries(methods)),
  types: object(Object.fromEntries(types.map(([name]) => [name, { $ref: `#/$defs/${name}` }]))),
});

const options = { additionalProperties: false, format: false };
const schema = { ...root, $defs: Object.fromEntries(types) };
mkdirSync("build", { recursive: true });
writeFileSync("build/protocol.d.ts", await compile(schema, "Protocol", options));
