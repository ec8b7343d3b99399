// Replaces Sphinx's search. searchindex.js calls showResults with every section of the site.
const MOST_RESULTS = 40;
const LEAST_SHARE = 0.5; // of a query's weight, for a section that lacks some of its words
const EXCERPT = 110; // characters on each side of the match

const normal = (text) => text.toLowerCase().replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replace(/\s+/g, " ").trim();

// Where `part` stands in `text` and is not inside a longer word or number: 137 is not in 1137 or 0.137.
function find(text, part, whole = true) {
  const isWord = /[\p{L}\p{N}]/u;
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + 1)) {
    const [before, after] = [text.slice(Math.max(0, at - 2), at), text.substr(at + part.length, 2)];
    if (isWord.test(part[0]) && isWord.test(before.slice(-1))) continue;
    if (/^\d/.test(part) && /\d[.,]$/.test(before)) continue;
    if (/\d$/.test(part) && /^[.,]?\d/.test(after)) continue;
    if (whole && isWord.test(part.at(-1)) && isWord.test(after.slice(0, 1))) continue;
    return at;
  }
  return -1;
}

// The words of a query. A flag, an address or a file's name stays one word.
function wordsOf(query) {
  const words = query.split(/[\s=,;:()[\]{}"'`<>|]+/).map((word) => word.replace(/[.?!]+$/, ""));
  return [...new Set(words.filter((word) => /[\p{L}\p{N}]/u.test(word)))];
}

// Exact matches come first. Then come the sections with most of the words, where a rare word counts more.
// A pasted error has names and numbers of its own, so a word that is nowhere counts little.
function search(sections, query) {
  const texts = sections.map((section) => `${normal(section.title)} \n ${normal(section.text)}`);
  const words = wordsOf(query).map((word) => {
    const places = texts.map((text) => find(text, word, false));
    const count = places.filter((place) => place >= 0).length;
    return { word, places, weight: count ? Math.log(1 + texts.length / count) : 1 };
  });
  const allWeight = words.reduce((sum, { weight }) => sum + weight, 0);

  const results = [];
  sections.forEach((section, index) => {
    const found = words.filter(({ places }) => places[index] >= 0).sort((a, b) => b.weight - a.weight);
    const share = found.reduce((sum, { weight }) => sum + weight, 0) / (allWeight || 1);
    const title = normal(section.title);
    const isExact = find(texts[index], query) >= 0;
    if (!isExact && share < LEAST_SHARE) return;
    const inTitle = title === query ? 2 : Number(find(title, query, false) >= 0);
    const match = isExact ? query : found[0].word;
    const density = (texts[index].split(match).length - 1) / (texts[index].length + 500);
    results.push({ section, match, isExact, order: [Number(isExact), inTitle, share, density] });
  });
  const byOrder = (a, b) => b.order.map((value, at) => value - a.order[at]).find(Boolean) ?? 0;
  return results.sort(byOrder);
}

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children); // text stays text
  return made;
}

function shortened(text, length) {
  return text.length > length ? `${text.slice(0, length)}…` : text;
}

function excerpt(text, match) {
  const at = find(normal(text), match, false);
  if (at < 0) return [shortened(text, 2 * EXCERPT)];
  const end = at + match.length;
  const before = (at > EXCERPT ? "…" : "") + text.slice(Math.max(0, at - EXCERPT), at);
  return [before, element("mark", text.slice(at, end)), shortened(text.slice(end), EXCERPT)];
}

function showResults(sections) {
  const typed = new URLSearchParams(location.search).get("q") ?? "";
  const query = normal(typed).replace(/^"([^"]+)"$/, "$1");
  document.querySelectorAll(".sidebar-search").forEach((box) => (box.value = typed));
  const form = document.querySelector(".sidebar-search-container").cloneNode(true); // a phone hides the sidebar
  const results = query ? search(sections, query) : [];

  const list = element("ul");
  list.className = "search";
  for (const { section, match } of results.slice(0, MOST_RESULTS)) {
    const link = element("a", section.page === section.title ? section.title : `${section.page} › ${section.title}`);
    link.href = section.address;
    list.append(element("li", link, element("p", ...excerpt(section.text, match))));
  }
  const exact = results.filter((result) => result.isExact).length;
  let summary = `Exact matches: ${exact}. Similar matches: ${results.length - exact}.`;
  if (!results.length) summary = query ? "Nothing was found. Try fewer words, or give a log to: shardlab explain" : "";
  document.getElementById("search-results").append(element("h1", "Search"), form, element("p", summary), list);
}
