// n8n. The requests of a workflow's nodes get the workflow's name as their job.
"use strict";

const { majorVersion, wrap } = require("./patch.cjs");
const { job } = require("./proxy.cjs");

const KNOWN_MAJORS = [1, 2];

/** @param {NodeJS.Module} engine */
function adapt({ exports, filename }) {
  if (!KNOWN_MAJORS.includes(majorVersion(filename, "../../.."))) return;
  wrap(exports.WorkflowExecute.prototype, "runNode", (runNode, _, args) => {
    const name = args[0]?.name;
    return typeof name === "string" ? job.run(name, runNode, ...args) : runNode(...args);
  });
}

module.exports = { adapt };
