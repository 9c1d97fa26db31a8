/** Ends a run with one plain line that scripts can read. */
export default class TotalsReporter {
  onTestRunEnd(modules) {
    const states = modules.flatMap((module) => [...module.children.allTests()].map((test) => test.result().state));
    const passed = states.filter((state) => state === 'passed').length;
    const failed = states.filter((state) => state === 'failed').length;
    console.log(`${passed} passed, ${failed} failed`);
  }
}
