// The service's messages, which speak of JSON fields, in the words of the form.

const PHRASES = [
  [/send x as the next init_x/, "copy the point into Start"],
  [/send its parameters as start/, "copy its parameters into Start values"],
  [/([Uu])se optimizer auto,? with no lr/, "$1se the form “Minimise or solve”"],
  [/Send either at, .*/, "Enter a point."],
  [/Send either a model, .*/, "Choose a model, or write one such as y = a*x + b."],
  [/(Compare with ==\. )?An equation or a limit goes .*/, "Put an equation or a limit in Constraints, on the form “Minimise or solve”. With Formula empty, it is solved."],
  [/Send each constraint as a text of its own/, "Put each constraint on its own line"],
  [/^function is required/, "A formula is required"],
  [/^init_x is required: .*/, "Enter a start."],
  [/^starts are spread/, "The starts of a search are spread"],
  [/Choose another in (at|init_x)\./, "Choose another."],
  [/Send an object, \{(.*?)\}/, (_, members) => `Write ${members.replace(/"(.*?)":/g, "$1 =")}`],
  [/ Send \[low, high\]\./, ""],
  [/; with curl, .*/, "."],
  [/\(time_limit, up to max_seconds\)/, "(the time limit)"],
  // A button offers this rate.
  [/ Try lr \S+\./, ""],
  [/\b(in|as) data\b/g, "$1 Data"],
  [/\/fit\b/g, "the form “Fit”"],
  [/\/gradient\b/g, "the form “Gradient”"],
  [/\/derivative\b/g, "the form “Derivative”"],
  [/\bSend\b/g, "Enter"],
  [/\bsend\b/g, "enter"],
];
const FIELDS = { lr: "the rate", step_num: "Steps", init_x: "Start" };

/** `typed` is the user's own text. A word that it holds, such as a variable called lr, is left alone. */
export function inFormWords(message, typed) {
  const reworded = PHRASES.reduce(
    (text, [phrase, words]) => (typed.includes(text.match(phrase)?.[0]) ? text : text.replace(phrase, words)),
    message,
  );
  const isTyped = (word) => new RegExp(`\\b${word}\\b`).test(typed);
  return reworded.replace(/\b(lr|step_num|init_x)\b/g, (word) => (isTyped(word) ? word : FIELDS[word]));
}
