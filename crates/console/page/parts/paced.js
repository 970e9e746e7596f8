/**
 * Gives a function that runs `work` at once. Calls that come while it runs, or soon after, become
 * one more run. Slow work rests for as long as it took, so a busy daemon is not kept busier.
 * @param {number} pauseMs @param {() => Promise<unknown>} work
 */
export function paced(pauseMs, work) {
  let isRunning = false;
  let isDue = false;
  return async () => {
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isDue) {
        isDue = false;
        const began = performance.now();
        await work();
        const restMs = Math.max(pauseMs, performance.now() - began);
        await new Promise((resume) => setTimeout(resume, restMs));
      }
    } finally {
      isRunning = false;
    }
  };
}
