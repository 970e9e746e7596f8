// How many of the team's jobs wait for an answer. They are on other machines, so no event here tells of them.

import { greeting } from "../link/connection.js";
import { useQuery } from "../link/query.js";
import { useCell } from "../parts/cell.js";
import * as team from "./api.js";

const MAX_COUNTED = 99;

/** Such as "3" or "99+", and empty if there are none. */
export function useWaitingJobs() {
  const hasTeam = useCell(greeting)?.has_team;
  const load = async () => (hasTeam ? team.jobs(["waiting"], MAX_COUNTED) : undefined);
  const { value } = useQuery(load, [hasTeam], team.FRESHNESS);
  return value?.jobs.length ? `${value.jobs.length}${value.more ? "+" : ""}` : "";
}
