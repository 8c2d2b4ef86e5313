import * as pb from "./probebox-sdk/probebox.js";

export function start() {
  const renamed = pb.sites("no_such_function", { orElse: "hrtimer_nanosleep" });
  const fillFrom = pb.standBy(renamed, { read: "mode" });
  const calls = pb.sites("__x64_sys_clock_nanosleep");
  const sleeps = pb.stream(calls, { read: "mode?", paired: true, fillFrom });
  return {
    events(events) {
      for (const mode of events.texts("mode")) console.log("returned", mode);
    },
    finish() {
      for (const command of sleeps.unfinished().texts("$comm")) console.log("unfinished", command);
    },
  };
}
