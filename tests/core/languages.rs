//! Search in other languages than English, which all share one directory here.

use crate::fixture::Fixture;

const NOTES: &[(&str, &str)] = &[
    (
        "en",
        "The poller retries when it is told to, and the car is parked.",
    ),
    (
        "de",
        "Die Sicherungen der Datenbank liegen in den Häusern am Fluss.",
    ),
    (
        "es",
        "Las copias se guardaron en los servidores de la oficina.",
    ),
    ("fr", "Nous avons gardé les journaux dans une armoire."),
    (
        "tr",
        "Yedekler her gece sunucularımızda saklanır ve bu işi kimse görmez.",
    ),
    ("ru", "Резервные копии хранятся на старом сервере."),
    ("el", "Τα αντίγραφα φυλάσσονται στους διακομιστές."),
    ("ar", "تحفظ النسخ في الخوادم والمكتبات"),
    ("he", "הגיבויים נשמרים בשרת"),
    ("hi", "प्रतियाँ पुराने कमरों में रखी जाती हैं"),
    ("th", "สำรองข้อมูลทุกคืน"),
    ("zh", "锁保护数据库。"),
];

#[test]
fn a_word_finds_its_inflections() {
    let fixture = Fixture::new(NOTES);
    for (word, file) in [
        ("Sicherung Haus", "de"),
        ("servidor guardar", "es"),
        ("journal", "fr"),
        ("sunucu yedek", "tr"),
        ("резервная копия старый", "ru"),
        ("αντίγραφο", "el"),
        ("خوادم المكتبة", "ar"),
        ("שרת", "he"),
        ("कमरा", "hi"),
    ] {
        assert_eq!(fixture.found(word), file, "{word}");
    }
}

#[test]
fn no_stemmer_reaches_into_another_language() {
    let fixture = Fixture::new(NOTES);
    // To the Spanish stemmer, these are forms of "poller" and "told".
    assert_eq!(fixture.found("pollo OR toldo"), "");
}

#[test]
fn a_question_loses_the_stop_words_of_its_language() {
    let fixture = Fixture::new(NOTES);
    for (question, file) in [
        ("Wo ist die Oficina?", "es"),
        ("¿Qué es un poller?", "en"),
        ("на чём работает poller", "en"),
        ("锁是什么", "zh"),
        ("ใครสำรองข้อมูล", "th"),
    ] {
        assert_eq!(
            fixture.found(&format!("match:any {question}")),
            file,
            "{question}"
        );
    }
}

#[test]
fn a_part_of_a_compound_raises_a_match_and_makes_none() {
    let fixture = Fixture::new(&[
        ("a", "Die Wohnung ist hell und hat einen Balkon."),
        ("b", "Die Wohnung ist hell und hat einen Mietvertrag."),
        ("c", "Das Auto ist rot und hat einen Kaufvertrag."),
    ]);
    assert_eq!(
        fixture.ranked("match:any Wo ist der Vertrag der Wohnung?"),
        ["b", "a"]
    );
}

#[test]
fn of_equal_matches_the_one_in_the_language_of_the_question_comes_first() {
    let fixture = Fixture::new(&[
        ("de", "Tesla ist auf dem Foto mit einem Hut."),
        ("en", "Tesla is in the photo with a hat."),
    ]);
    assert_eq!(fixture.ranked("match:any Wer war Tesla?"), ["de", "en"]);
    assert_eq!(fixture.ranked("match:any Who was Tesla?"), ["en", "de"]);
}
