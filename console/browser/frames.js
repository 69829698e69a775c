// Usage: node frames.js ADDRESS TOKEN TASK EVENTS
// Times the console on a task that grows to that many events. tests/bench/console.rs runs it.

import assert from "node:assert/strict";
import { launch, open, signIn } from "./launch.js";

const [address, token, task, events] = process.argv.slice(2);
/** The page's own work for one frame at 60 Hz must fit in that frame. */
const FRAME_MS = 1000 / 60;
const FRAMES = 300;

const [browser, faults] = [await launch(), []];
const page = await open(browser, `http://${address}/#/tasks/${task}`, faults);
const devtools = await page.context().newCDPSession(page);
// Processor time, since a VM and a software renderer compete with the page for the clock's.
await devtools.send("Performance.enable", { timeDomain: "threadTicks" });

async function busyMs() {
  const { metrics } = await devtools.send("Performance.getMetrics");
  return metrics.find(({ name }) => name === "TaskDuration").value * 1000;
}

/** The main thread's time and the clock's, while `work` goes on. */
async function timed(work) {
  const [busy, start] = [await busyMs(), performance.now()];
  const result = await work();
  return { clock: performance.now() - start, busy: (await busyMs()) - busy, result };
}

/** Scrolls a list by `pixels`, or presses `key`, in each of many frames. */
async function animate(what, how) {
  const run = async ({ list, pixels, key, frames }) => {
    const [element, times] = [document.querySelector(list), []];
    while (times.length <= frames) {
      times.push(await new Promise(requestAnimationFrame));
      if (key) element.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
      else element.scrollTop += pixels;
    }
    return times.slice(1).map((time, index) => time - times[index]);
  };
  const { busy, result } = await timed(() => page.evaluate(run, { ...how, frames: FRAMES }));
  const gaps = result.sort((a, b) => a - b);
  const [median, slow] = [0.5, 0.95].map((part) => gaps[Math.floor(part * FRAMES)].toFixed(1));
  const work = busy / FRAMES;
  console.log(
    `console: ${what}: ${work.toFixed(1)} ms of work a frame; frames ${median} ms apart (p95 ${slow})`,
  );
  return work;
}

try {
  await signIn(page, token);
  const first = page.locator(".row.agent", { hasText: "worker-1" });
  await first.click();
  const done = page.locator(".summary .status", { hasText: /completed|failed|limit/ });
  const live = await timed(() => done.waitFor({ timeout: 0 }));
  assert.equal(await done.textContent(), "completed");
  const share = ((100 * live.busy) / live.clock).toFixed(0);
  console.log(
    `console: following it for ${(live.clock / 1000).toFixed(0)} s: ${share}% of a processor`,
  );

  await page.keyboard.press("u");
  await page.locator("tbody a").waitFor();
  const opened = await timed(async () => {
    await page.locator("tbody a").click();
    await first.waitFor();
  });
  await page.locator("[role=tree]").press("End");
  const last = page.locator(".row", { hasText: "Turn completed" });
  const recorded = Number((await last.getAttribute("id")).replace("step-", ""));
  assert(recorded >= events, `the task has only ${recorded} events`);
  const [clock, busy] = [opened.clock.toFixed(0), opened.busy.toFixed(0)];
  console.log(`console: opening ${recorded} events: ${clock} ms, with ${busy} ms of work`);

  await page.keyboard.press("Home");
  await first.waitFor();
  for (const worker of (await page.locator(".row[aria-expanded=false] .twist").all()).reverse()) {
    await worker.click();
  }
  const [waterfall, conversation] = ["[role=tree]", "[aria-label^=Conversation]"];
  const works = [
    await animate("scrolling the waterfall", { list: waterfall, pixels: 120 }),
    await animate("scrolling a conversation", { list: conversation, pixels: 120 }),
    await animate("holding the down key", { list: waterfall, key: "ArrowDown" }),
  ];
  console.log(`console: ${await page.locator("*").count()} elements in the page`);
  assert.deepEqual(faults, []);
  assert(Math.max(...works) < FRAME_MS, "a frame's work takes longer than a frame");
} finally {
  await browser.close();
}
