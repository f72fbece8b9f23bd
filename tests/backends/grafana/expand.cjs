// Expands a dashboard's links and variables with Grafana's own code, and parses their queries.
// Reads a JSON list of {board, chosen, clicked} from standard input, and prints what each gives.

require("global-jsdom/register");
// Grafana's packages expect a browser and a bundler.
globalThis.CustomEvent = window.CustomEvent;
globalThis.matchMedia = window.matchMedia = () => ({ addEventListener() {}, addListener() {} });
window.grafanaBootData = { settings: {}, user: {}, navTree: [] };
globalThis.IntersectionObserver = class {};
require.extensions[".css"] = () => {};

const { textUtil, toDataFrame } = require("@grafana/data");
const scenes = require("@grafana/scenes");

const PARSERS = {
  tempo: require("@grafana/lezer-traceql").parser,
  loki: require("@grafana/lezer-logql").parser,
};

function variable({ name, type, query, multi, includeAll, allValue, current }, chosen) {
  if (type === "constant") return new scenes.ConstantVariable({ name, value: query });
  const value = chosen[name] ?? current.value;
  // Its options would come from a server, so the choice is given.
  return new scenes.CustomVariable({ name, value, isMulti: multi, includeAll, allValue });
}

function syntaxErrors(type, text) {
  const places = [];
  PARSERS[type].parse(text).iterate({ enter: (n) => void (n.type.isError && places.push(n.from)) });
  return places;
}

function expand({ board, chosen, clicked }) {
  const variables = board.templating.list.map((each) => variable(each, chosen));
  const scene = new scenes.EmbeddedScene({
    $timeRange: new scenes.SceneTimeRange(board.time),
    $variables: new scenes.SceneVariableSet({ variables }),
    body: new scenes.SceneCanvasText({ text: "" }),
  });
  const frame = toDataFrame({ fields: [{ name: "Value", values: [1], labels: clicked }] });
  const bar = { __dataContext: { value: { data: [frame], frame, field: frame.fields[0] } } };
  const fill = (text, scoped) => scenes.sceneGraph.interpolate(scene, text, scoped);

  function follow({ url }, scoped) {
    const address = new URL(textUtil.sanitizeUrl(fill(url, scoped)), "http://127.0.0.1");
    const [pane] = Object.values(JSON.parse(address.searchParams.get("panes")));
    const [{ datasource, query, expr }] = pane.queries;
    const text = query ?? expr;
    return { ...pane, source: datasource, text, errors: syntaxErrors(datasource.type, text) };
  }

  const panels = board.panels.filter((panel) => panel.type !== "row");
  const ofBars = panels.flatMap((panel) => panel.fieldConfig.defaults.links ?? []);
  const queried = [...panels, ...board.templating.list.filter((each) => each.type === "query")];
  return {
    links: [
      ...board.links.filter((link) => link.url).map((link) => follow(link)),
      ...ofBars.map((link) => follow(link, bar)),
    ],
    sources: queried.map((each) => fill(each.datasource.uid)),
    queries: queried.flatMap((each) => (each.targets ?? [each]).map((t) => fill(t.expr ?? t.query))),
  };
}

const cases = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
process.stdout.write(JSON.stringify(cases.map(expand)), () => process.exit(0));
