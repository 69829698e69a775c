//! The frame decoder, and the parsing of every message that a guest can send.
#![no_main]

use bytes::{Bytes, BytesMut};
use serde::{Serialize, de::DeserializeOwned};
use skep_shared::{
    control::Answer,
    frame::{Caps, decode},
    link::{FromAgent, Hello},
};

const CAPS: Caps = Caps { message: 2048, payload: 512 };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = frames(bytes, usize::MAX);
    assert_eq!(whole, frames(bytes, 3), "frames depend on how the bytes arrive");
    // The input is also tried as a bare message, which a mutation need not keep a length for.
    for message in whole.0.iter().map(|(message, _)| &message[..]).chain([bytes]) {
        parse::<Hello>(message);
        parse::<FromAgent>(message);
        parse::<Answer>(message);
    }
});

/// The frames in `bytes` as they arrive in pieces, and whether one was refused.
fn frames(bytes: &[u8], piece: usize) -> (Vec<(Bytes, Bytes)>, bool) {
    let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
    for piece in bytes.chunks(piece) {
        buffer.extend_from_slice(piece);
        while let Some(frame) = decode(&mut buffer, CAPS).transpose() {
            let Ok((message, payload)) = frame else { return (frames, true) };
            assert!(message.len() <= CAPS.message && payload.len() <= CAPS.payload);
            frames.push((message, payload));
        }
        assert!(buffer.len() < 8 + CAPS.message + CAPS.payload, "more than a frame is held");
    }
    (frames, false)
}

/// What the host accepts it must be able to store and read back.
fn parse<T: Serialize + DeserializeOwned>(message: &[u8]) {
    if let Ok(parsed) = serde_json::from_slice::<T>(message) {
        let stored = serde_json::to_vec(&parsed).expect("an accepted message can be stored");
        serde_json::from_slice::<T>(&stored).expect("a stored message can be read");
    }
}
