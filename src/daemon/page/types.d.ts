// What the daemon sends: see report/page.rs and report/activity.rs.

type Tone = "good" | "busy" | "warn" | "bad" | "idle";
type Verdict = "inSync" | "differs" | "error";
type State = "inSync" | "pending" | "held" | "waiting" | "orphaned" | "missing" | "conflict" | "unknown" | "failed";
type Shown = string | string[] | true | null;

interface Line {
  tone: "plain" | "quiet" | "added" | "removed" | "changed" | "trouble" | "command";
  text: string;
  margin: string;
}

interface ClusterNode {
  cluster: string;
  group: string;
  host?: string;
  running?: boolean;
  healthy?: boolean;
  phase?: "queued" | "draining" | "changing" | "starting" | "checking" | "soaking" | "finishing" | "halted";
}

interface Guest {
  running: boolean;
  shouldRun: boolean;
  host?: string;
  sizes?: Record<string, string>;
}

interface OfflineHost {
  provider: string;
  host: string;
  guests: string[];
}

interface HistoryEntry {
  time: string;
  cause: string;
  title: string;
  effect: string | null;
  lines: Line[];
}

interface Wave {
  group: string;
  nodes: string[];
  work?: string;
  gate: string;
}

interface Rollout {
  cluster: string;
  state: "pending" | "progressing" | "waiting" | "halted" | "rolledBack";
  message: string;
  until?: string;
  done: number;
  waves: Wave[];
}

interface Resource {
  id: string;
  provider: string;
  location?: string;
  state: State;
  action: string;
  problem?: { message: string; hint?: string };
  at?: { file: string; line: number };
  node?: ClusterNode;
  guest?: Guest;
  addresses?: string[];
  stopped: boolean;
  /** Added by the page, to a guest whose host is offline. */
  offlineHost?: string;
  behind?: { builtFrom: string; declared: string; isTemplate?: boolean };
  restored?: { noticed?: string; message: string };
  tags: string;
  remarks: string[];
  diff: Line[];
}

interface Drift {
  resource: string;
  key: string;
  declared: Shown;
  found: Shown;
  since: string | null;
  held?: string;
  by?: { user: string; at: string };
  ended?: { at: string; corrected: boolean; how?: "undone" | "takenIntoGit" | "superseded" };
  endedBy?: string;
}

interface Outage {
  provider: string;
  message: string;
}

interface Listing {
  tally: string;
  text: string;
}

interface Applied {
  time: string;
  revision: string;
  summary: string;
  lines: Line[];
}

interface Findings {
  project: string;
  state: Verdict;
  headline: string;
  summary: string;
  revision: string | null;
  sourceError: string | null;
  refused: { revision: string; faults: Listing } | null;
  warnings: Listing | null;
  outages: Outage[];
  suspended: boolean;
  offlineHosts: OfflineHost[];
  /** Those of them that were not emptied for maintenance. */
  deadHosts: OfflineHost[];
  resources: Resource[];
  rollouts: Rollout[];
  drift: Drift[];
  applied: Applied | null;
}

interface Step {
  what: string;
  howFar: string | null;
  since: string;
}

interface Pass {
  endedAt: string;
  seconds: number;
  count: number;
  revision: string | null;
  state: Verdict;
  summary: string;
  applied: string | null;
}

interface Activity {
  version: string;
  role: "alone" | "leader" | "standby";
  leader: string | null;
  electionError: string | null;
  startedAt: string;
  hasFindings: boolean;
  reloadRefused: boolean;
  accepted: { revision: string; subject: string } | null;
  busySince: string | null;
  steps: Step[];
  lastSuccess: string | null;
  passes: Pass[];
  /** Changes whenever the findings do. */
  edition: number;
  /** Likewise for the history. */
  history: string | null;
  /** Since when each provider has left a request unanswered. */
  unanswered: Record<string, string>;
  now: string;
}
