export default {
  test: { globalSetup: "./server.js", setupFiles: "./setup.js", maxWorkers: 3 },
};
