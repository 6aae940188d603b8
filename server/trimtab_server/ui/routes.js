// Which page each address leads to.

import { allocationPage } from "./pages/allocation.js";
import { claimsPage } from "./pages/claims.js";
import { clusterPage } from "./pages/cluster.js";
import { editPage, runPage } from "./pages/editor.js";
import { filesPage } from "./pages/files.js";
import { historyPage, jobHistoryPage } from "./pages/history.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { nodePage } from "./pages/node.js";
import { rebalancePage } from "./pages/rebalance.js";
import { servicePage, servicesPage } from "./pages/services.js";
import { sourcePage } from "./pages/source.js";
import { jobUsePage, usePage } from "./pages/use.js";
import { variablePage, variablesPage } from "./pages/variables.js";
import { versionsPage } from "./pages/versions.js";

// Address, page, and the tab that it belongs to. The first that matches is taken.
export const ROUTES = [
  [/^(?:clients|topology)?$/, clusterPage, "Cluster"],
  [/^clients\/([^/]+)$/, nodePage, "Cluster"],
  [/^jobs$/, jobsPage, "Jobs"],
  [/^run$/, runPage, "Jobs"],
  [/^jobs\/(.+)@([\w-]+)\/use$/, jobUsePage, "Jobs"],
  [/^jobs\/(.+)@([\w-]+)\/definition$/, sourcePage, "Jobs"],
  [/^jobs\/(.+)@([\w-]+)\/edit$/, editPage, "Jobs"],
  [/^jobs\/(.+)@([\w-]+)\/versions$/, versionsPage, "Jobs"],
  [/^jobs\/(.+)@([\w-]+)\/history$/, jobHistoryPage, "Jobs"],
  [/^jobs\/(.+?)(?:@([\w-]+))?$/, jobPage, "Jobs"],
  [/^allocations\/([^/]+)$/, allocationPage, "Jobs"],
  [/^allocations\/([^/]+)\/fs$/, filesPage, "Jobs"],
  [/^services$/, servicesPage, "Services"],
  [/^services\/(.+)@([\w-]+)$/, servicePage, "Services"],
  [/^variables$/, variablesPage, "Variables"],
  [/^variables\/var\/(.+?)(?:@([\w-]+))?$/, variablePage, "Variables"],
  [/^claims$/, claimsPage, "Claims"],
  [/^use$/, usePage, "Use"],
  [/^rebalance$/, rebalancePage, "Rebalance"],
  [/^history$/, historyPage, "History"],
];

// `needs` is one of the actions of /v1/ui/session.
export const TABS = [
  { name: "Cluster", href: "/ui/" },
  { name: "Jobs", href: "/ui/jobs", needs: "read-jobs" },
  { name: "Services", href: "/ui/services", needs: "read-jobs" },
  { name: "Variables", href: "/ui/variables", needs: "list-variables" },
  { name: "Claims", href: "/ui/claims", needs: "read-claims" },
  { name: "Use", href: "/ui/use", needs: "read-jobs" },
  { name: "Rebalance", href: "/ui/rebalance", needs: "read-rebalance" },
  { name: "History", href: "/ui/history" },
];
