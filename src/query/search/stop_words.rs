//! English words that say nothing about the subject of a question.

const STOP_WORDS: &str = "a about above after again all also am an and any anyone anything are as at be because \
    been before being below between both but by can could d did do does doing done during each else few for from \
    further had has have having he her here hers him his how i if in into is it its itself just ll m may me might \
    more most much must my no nor not of off on once only or other our ours out over own please re s same shall she \
    should so some such t than that the their theirs them then there these they this those through to too under \
    until up upon us ve very was we were what when where whether which while who whom whose why will with within \
    would you your yours";

/// `word` must be folded.
pub fn is_stop_word(word: &str) -> bool {
    STOP_WORDS.split(' ').any(|stop| stop == word)
}
