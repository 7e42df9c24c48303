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
  nodes: number;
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
  ended?: { at: string; corrected: boolean };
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
  now: string;
}
