//! A queue of body chunks that holds them without a copy.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

/// A shorter chunk is copied, since it could keep a whole read buffer alive.
const MIN_SHARED_LENGTH: usize = 4096;

/// The chunks of a body, in order.
#[derive(Default)]
pub(crate) struct Chunks {
    shared: VecDeque<Bytes>,
    /// The short chunks after the last one in `shared`, concatenated.
    tail: BytesMut,
    length: usize,
}

impl Chunks {
    /// Adds `chunk` at the end.
    pub fn push(&mut self, chunk: &Bytes) {
        if chunk.len() < MIN_SHARED_LENGTH && self.length > 0 {
            self.tail.extend_from_slice(chunk);
        } else {
            self.flush_tail();
            self.shared.push_back(chunk.clone());
        }
        self.length += chunk.len();
    }

    /// Removes and returns the first chunk.
    pub fn pop(&mut self) -> Option<Bytes> {
        self.flush_tail();
        let chunk = self.shared.pop_front()?;
        self.length -= chunk.len();
        Some(chunk)
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.length
    }

    /// The slices that make up the first `length` bytes.
    pub(super) fn iter_prefix(&self, mut length: usize) -> impl Iterator<Item = &[u8]> {
        let chunks = self.shared.iter().map(|chunk| &chunk[..]);
        chunks.chain([&self.tail[..]]).map(move |chunk| {
            let prefix = &chunk[..chunk.len().min(length)];
            length -= prefix.len();
            prefix
        })
    }

    /// All chunks, concatenated.
    pub fn into_bytes(mut self) -> Bytes {
        self.flush_tail();
        match self.shared.make_contiguous() {
            [only] => only.clone(),
            all => all.concat().into(),
        }
    }

    fn flush_tail(&mut self) {
        if !self.tail.is_empty() {
            self.shared.push_back(self.tail.split().freeze());
        }
    }
}
