#!/usr/bin/env node
// The npm package's command. It runs the binary from the package for this system.
"use strict";

const { spawn } = require("node:child_process");
const { accessSync, constants } = require("node:fs");
const { signals } = require("node:os").constants;

const PASSED_ON = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM"];
const isWindows = process.platform === "win32";

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  console.error(`crawlgate: ${message}`);
  process.exit(127);
}

function findBinary() {
  const name = `crawlgate-proxy-${process.platform}-${process.arch}`;
  try {
    const binary = require.resolve(`${name}/crawlgate${isWindows ? ".exe" : ""}`);
    accessSync(binary, constants.X_OK);
    return binary;
  } catch {
    return fail(
      `the binary of the package ${name} is missing or cannot be run; install that package ` +
        "with this one, from the same place, or build from source if there is none, as for musl",
    );
  }
}

/**
 * Runs it as a child, and ends as it does.
 * @param {string} binary
 * @param {string[]} args
 */
function supervise(binary, args) {
  const names = /** @type {NodeJS.Signals[]} */ (isWindows ? ["SIGINT", "SIGBREAK"] : PASSED_ON);
  for (const name of names) {
    // On Windows the console tells the child itself, and `kill` would end it outright.
    process.on(name, () => isWindows || child.kill(name));
  }
  const child = spawn(binary, args, { stdio: "inherit" });
  child.on("error", (error) => fail(`cannot run ${binary}: ${error.message}; install it again`));
  child.on("exit", (code, signal) => {
    process.exitCode = signal ? 128 + signals[signal] : (code ?? 1);
    if (signal) {
      // A shell stops its loop only if we die of the same signal.
      process.removeAllListeners(signal);
      process.kill(process.pid, signal);
    }
  });
}

const [binary, args] = [findBinary(), process.argv.slice(2)];
if (process.execve && !isWindows) {
  // From Node 22.15 on, the binary takes this process's place.
  process.execve(binary, [binary, ...args], process.env);
} else {
  supervise(binary, args);
}
