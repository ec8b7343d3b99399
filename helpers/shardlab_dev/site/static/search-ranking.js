// Ranking pages, and the sections in each. The counts are weighed as in BM25: a rare word counts more,
// a repeat counts less each time, and a long text needs more repeats.
const WORTH = {
  heading: 0.9, // beside 1 for the text of a section
  topic: 1.2, // what the page is about
  page: 0.9, // the text of the whole page
  neighbours: 0.5, // two words of the query stand together
  wholeHeading: 0.8, // the query has all the words of a heading
  wholeTopic: 1,
  quoted: 0.4, // the text has the query letter for letter, and that is more than one plain word
  pasted: 3, // the same, for a line of code or of a log
};
const LEAST_SHARE = 0.2; // of the query's weight, which a section must have
const PASTED_WORDS = 6; // a query this long is found letter for letter only if it was pasted
const ELSEWHERE = 0.3; // what a word adds to that share if only another section of the page has it

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const saturated = (count, relativeLength = 1) => count / (count + 1.2 * (0.4 + 0.6 * relativeLength));

// Where `part` stands in `text` and is not inside a longer word or number: 137 is not in 1137 or 0.137.
function find(text, part) {
  const isWord = /[\p{L}\p{N}]/u;
  for (let at = text.indexOf(part); at >= 0; at = text.indexOf(part, at + 1)) {
    const [before, after] = [text.slice(Math.max(0, at - 2), at), text.substr(at + part.length, 2)];
    if (isWord.test(part[0]) && isWord.test(before.slice(-1))) continue;
    if (/^\d/.test(part) && /\d[.,]$/.test(before)) continue;
    if (/\d$/.test(part) && /^[.,]?\d/.test(after)) continue;
    if (isWord.test(part.at(-1)) && isWord.test(after.slice(0, 1))) continue;
    return at;
  }
  return -1;
}

// Texts of one kind, such as all headings, with the places of each word.
class Field {
  constructor(texts) {
    this.texts = texts.map(stemsOf);
    this.places = new Map();
    this.texts.forEach((words, text) => {
      words.forEach((word, at) => {
        if (!this.places.has(word)) this.places.set(word, []);
        this.places.get(word).push({ text, at });
      });
    });
  }

  // For each text, the places of a term's phrases.
  matches({ phrases }) {
    const found = this.texts.map(() => new Map());
    for (const { stems, worth, length } of phrases) {
      for (const { text, at } of this.places.get(stems[0]) ?? []) {
        const isThere = stems.every((part, offset) => this.texts[text][at + offset] === part);
        if (isThere && worth > (found[text].get(at)?.worth ?? 0)) found[text].set(at, { at, worth, length, stems });
      }
    }
    return found.map((places) => [...places.values()]);
  }
}

const best = (matches) => Math.max(0, ...matches.map(({ worth }) => worth));
const count = (matches) => sum(matches.map(({ worth }) => worth));

// Where two neighbours of the query are neighbours in a text, or one phrase stands for both.
function together(firsts, seconds, gap) {
  return firsts.flatMap((first) => {
    const isNear = ({ at, length }) => (at === first.at ? length > 1 : at > first.at - 2 && at < first.at + first.stems.length + gap);
    const worth = first.worth * best(seconds.filter(isNear));
    return worth ? [{ ...first, worth }] : [];
  });
}

class Index {
  constructor({ pages, synonyms }) {
    this.pages = pages;
    this.sections = pages.flatMap((page) => page.sections);
    this.topics = pages.flatMap((page) => page.topics);
    let [section, topic] = [0, 0];
    for (const page of pages) {
      page.sectionIds = page.sections.map(() => section++);
      page.topicIds = page.topics.map(() => topic++);
    }
    const texts = {
      text: this.sections.map(({ text }) => text),
      heading: this.sections.map(({ title }) => title),
      topic: this.topics,
    };
    this.vocabulary = new Vocabulary(Object.values(texts).flat(), synonyms);
    this.fields = Object.fromEntries(Object.entries(texts).map(([name, each]) => [name, new Field(each)]));
    this.lengths = this.fields.text.texts.map((words) => words.length);
    this.allWords = sum(this.lengths);
  }

  inEachField(make) {
    return Object.fromEntries(Object.entries(this.fields).map(([name, field]) => [name, make(field, name)]));
  }

  // A clue is a term of the query, or a pair of them, with its weight and its matches in each field.
  clue(term) {
    const found = this.inEachField((field) => field.matches(term));
    const sections = sum(found.text.map((matches, id) => best([...matches, ...found.heading[id]]) ** 2));
    const isKnown = sections || found.topic.some((matches) => matches.length);
    return { ...term, ...found, isKnown, weight: Math.log(1 + this.sections.length / (sections + 3)) };
  }

  pair(first, second) {
    const gap = second.at - first.at + 1;
    const found = this.inEachField((_, name) => first[name].map((matches, id) => together(matches, second[name][id], gap)));
    return { ...found, weight: (WORTH.neighbours * (first.weight + second.weight)) / 2 };
  }

  // High where a heading or a topic says what the query says, and nothing else.
  agreement(name, id, words) {
    const found = words.filter((clue) => clue[name][id].length);
    if (!found.length) return 0;
    const covered = new Set(found.flatMap((clue) => clue[name][id].flatMap(({ at, stems }) => stems.map((_, offset) => at + offset))));
    const own = wordsOf(name === "topic" ? this.topics[id] : this.sections[id].title);
    const others = own.filter((word, at) => !covered.has(at) && !isFiller(word)).length;
    return (sum(found.map((clue) => clue.weight * best(clue[name][id]))) * covered.size) / (covered.size + others);
  }

  // The page with its score, and its sections that match, the best one first.
  ranked(page, { query, words, clues, isPasted }) {
    const allWeight = sum(words.map(({ weight }) => weight));
    const inTopics = (clue) => best(page.topicIds.flatMap((id) => clue.topic[id]));
    const pageLength = (sum(page.sectionIds.map((id) => this.lengths[id])) * this.pages.length) / this.allWords;
    const inPage = (clue) => saturated(count(page.sectionIds.flatMap((id) => clue.text[id])) / 3, pageLength);
    const ofPage =
      sum(clues.map((clue) => clue.weight * (WORTH.topic * inTopics(clue) + WORTH.page * inPage(clue)))) +
      WORTH.wholeTopic * Math.max(0, ...page.topicIds.map((id) => this.agreement("topic", id, words)));
    const onPage = words.map((clue) => Math.max(inTopics(clue), ELSEWHERE * inPage(clue)));

    const sections = page.sectionIds.flatMap((id) => {
      const section = this.sections[id];
      const has = (clue, at) => Math.max(best(clue.text[id]), best(clue.heading[id]), onPage[at]);
      const share = sum(words.map((clue, at) => clue.weight * Math.sqrt(has(clue, at)))) / allWeight;
      const isExact = find(normal(`${section.title} ¶ ${section.text}`), query) >= 0;
      if (!isExact && !(share >= LEAST_SHARE)) return [];
      const length = (this.lengths[id] * this.sections.length) / this.allWords;
      const inSection = (clue) => saturated(count(clue.text[id]), length) + WORTH.heading * best(clue.heading[id]);
      let own = sum(clues.map((clue) => clue.weight * inSection(clue)));
      own += WORTH.wholeHeading * this.agreement("heading", id, words);
      if (isExact && !/^\p{L}+$/u.test(query)) own += (isPasted ? WORTH.pasted : WORTH.quoted) * (allWeight || 1);
      if (!own && id !== page.sectionIds[0]) return []; // only a topic matches, which leads to the top of the page
      const score = (own + ofPage) * (isExact ? 1 : share) * page.weight;
      const marks = words.toSorted((a, b) => b.weight - a.weight).flatMap((clue) => clue.text[id].toSorted((a, b) => b.worth - a.worth));
      return [{ ...section, score, isExact, mark: marks[0] }];
    });
    sections.sort((a, b) => b.score - a.score);
    return { title: page.title, score: sections[0]?.score ?? 0, sections };
  }

  search(query) {
    const typed = wordsOf(query);
    const read = typed.flatMap((word) => this.vocabulary.read(word));
    const all = this.vocabulary.terms(read).map((term) => this.clue(term));
    const words = all.filter(({ isKnown }) => isKnown); // a pasted error has names and numbers of its own
    const clues = [...words, ...words.slice(1).map((second, at) => this.pair(words[at], second))];
    const isPasted = typed.length >= PASTED_WORDS || /[=$#/:(]|\d\.\d/.test(query);
    const pages = this.pages.map((page) => this.ranked(page, { query, words, clues, isPasted }));
    return {
      results: pages.filter(({ score }) => score > 0).sort((a, b) => b.score - a.score),
      unknown: all.filter(({ isKnown }) => !isKnown).map(({ word }) => word),
      corrected: read.join("") === typed.join("") ? "" : read.join(" "),
    };
  }
}
