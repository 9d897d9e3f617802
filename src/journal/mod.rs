//! Who changed what?
