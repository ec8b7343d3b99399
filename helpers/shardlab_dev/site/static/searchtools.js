// The page of results, in place of Sphinx's. searchindex.js calls showResults with the whole site.
const MOST_RESULTS = 30;
const MORE_SECTIONS = 3; // of the same page, below its best one
const CLOSE_SCORE = 0.6; // such a section needs this part of the best one's score
const EXCERPT = 110; // characters on each side of the match

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // text stays text
  return made;
}

function link(text, href) {
  return Object.assign(element("a", text), { href });
}

function shortened(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

// Where the query stands in a section, or else its rarest word.
function matchIn({ text, mark }, query) {
  const at = find(normal(text), query);
  if (at >= 0) return [at, at + query.length];
  if (!mark) return null;
  const words = [...normal(text).matchAll(WORD)].slice(mark.at, mark.at + mark.stems.length);
  return [words[0].index, words.at(-1).index + words.at(-1)[0].length];
}

function excerpt(section, query) {
  const { text } = section;
  const match = matchIn(section, query);
  if (!match) return [shortened(text, 2 * EXCERPT)];
  const [at, end] = match;
  const before = (at > EXCERPT ? "…" : "") + text.slice(Math.max(0, at - EXCERPT), at);
  return [before, element("mark", text.slice(at, end)), shortened(text.slice(end), EXCERPT)];
}

function result({ title, score, sections: [first, ...others] }, query) {
  const name = title === first.title ? title : `${title} › ${first.title}`;
  const item = element("li", link(name, first.address), element("p", ...excerpt(first, query)));
  const close = others.filter((section) => section.score >= CLOSE_SCORE * score).slice(0, MORE_SECTIONS);
  if (close.length) {
    const links = close.flatMap((section) => [" · ", link(section.title, section.address)]);
    item.append(Object.assign(element("p", "Also on this page: ", ...links.slice(1)), { className: "also" }));
  }
  return item;
}

function summary({ results, corrected, unknown }) {
  if (!results.length) return "Nothing was found. Try other words, or give a log to: shardlab explain";
  const sentences = [
    corrected && `Searched for: ${corrected}.`,
    unknown.length && `No page has: ${unknown.join(", ")}.`,
    `Pages found: ${results.length}.`,
    results.length > MOST_RESULTS && `The best ${MOST_RESULTS} are shown.`,
  ];
  return sentences.filter(Boolean).join(" ");
}

function showResults(site) {
  const typed = new URLSearchParams(location.search).get("q") ?? "";
  const query = normal(typed).replace(/^"([^"]+)"$/, "$1");
  document.querySelectorAll(".sidebar-search").forEach((box) => (box.value = typed));
  const form = document.querySelector(".sidebar-search-container").cloneNode(true); // a phone hides the sidebar
  const place = document.getElementById("search-results");
  place.append(element("h1", "Search"), form);
  if (!query) return;

  const found = new Index(site).search(query);
  const list = element("ul", ...found.results.slice(0, MOST_RESULTS).map((page) => result(page, query)));
  list.className = "search";
  place.append(element("p", summary(found)), list);
}
