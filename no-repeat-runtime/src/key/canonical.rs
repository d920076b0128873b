//! The output buffer of the canonical encodings, which sorts the members of objects, maps and forms.

use super::write_length_prefixed;

/// A member in the output: its name ends at `name_end`, and its value at `end`.
#[derive(Clone, Copy)]
struct Member {
    /// The name's first 8 bytes as a big-endian number, which decides most comparisons.
    name_prefix: u64,
    start: usize,
    name_end: usize,
    end: usize,
}

/// The offset in the output, and the index of the first member, of an unfinished container.
#[derive(Clone, Copy, Default)]
pub(super) struct ContainerStart {
    start: usize,
    first_member: usize,
}

/// A sorted container above this size is replaced by its hash. Otherwise each container around it
/// would move its bytes again, and time would grow with depth times size.
pub(super) const MAX_INLINE_LENGTH: usize = 1024;
/// Precedes such a hash. No container's members start with it, and no JSON value does.
const HASH_MARKER: u8 = 0xff;

const MAX_MEMBERS: usize = 500_000;
/// The fixed number of bytes that [`append_prefix`] copies for a short slice.
const SHORT_COPY_LENGTH: usize = 32;

/// Appends the first `length` bytes of `source`. Most slices are short, and copying a fixed number of
/// bytes takes two instructions where any other number takes a call.
#[inline]
pub(super) fn append_prefix(output: &mut Vec<u8>, source: &[u8], length: usize) {
    let end = output.len() + length;
    match source.first_chunk::<SHORT_COPY_LENGTH>() {
        Some(block) if length <= SHORT_COPY_LENGTH => output.extend_from_slice(block),
        _ => output.extend_from_slice(&source[..length]),
    }
    output.truncate(end);
}

/// A canonical encoding that is being written.
#[derive(Clone, Default)]
pub(super) struct Canonical {
    pub output: Vec<u8>,
    members: Vec<Member>,
    scratch: Vec<u8>,
}

impl Canonical {
    pub fn with_capacity(capacity: usize) -> Self {
        Self {
            output: Vec::with_capacity(capacity + SHORT_COPY_LENGTH),
            ..Self::default()
        }
    }

    /// Starts a container. Until it is sorted, every byte written must belong to one of its members.
    pub fn start_container(&self) -> ContainerStart {
        ContainerStart {
            start: self.output.len(),
            first_member: self.members.len(),
        }
    }

    /// Records that the output from `start` on is one member.
    pub fn record_member(&mut self, start: usize, name_end: usize) {
        let name = &self.output[start..name_end];
        let name_prefix = match name.first_chunk() {
            Some(name_prefix) => u64::from_be_bytes(*name_prefix),
            None => (name.iter().zip((0..8).rev())).fold(0, |name_prefix, (byte, index)| {
                name_prefix | u64::from(*byte) << (8 * index)
            }),
        };
        self.members.push(Member {
            name_prefix,
            start,
            name_end,
            end: self.output.len(),
        });
    }

    /// Whether the index of unsorted members would take many times the body's size.
    pub fn has_too_many_members(&self) -> bool {
        self.members.len() > MAX_MEMBERS
    }

    /// Adds a member to output that is one flat list of fields.
    pub fn push_field(&mut self, name: &[u8], value: &[u8]) {
        let start = self.output.len();
        // A length alone could look like `HASH_MARKER`.
        self.output.push(b'&');
        write_length_prefixed(&mut self.output, name);
        let name_end = self.output.len();
        write_length_prefixed(&mut self.output, value);
        self.record_member(start, name_end);
    }

    /// The output of [`Self::push_field`], sorted.
    pub fn into_sorted_fields(mut self) -> Vec<u8> {
        self.sort_container(ContainerStart::default());
        self.output
    }

    /// Replaces the output from `start` on with `hash`.
    pub fn replace_with_hash(&mut self, start: usize, hash: &blake3::Hash) {
        self.output.truncate(start);
        self.output.push(HASH_MARKER);
        self.output.extend_from_slice(hash.as_bytes());
    }

    /// Sorts the container's members by name. Those of one name keep their order.
    pub fn sort_container(&mut self, container: ContainerStart) {
        let Self {
            output,
            members,
            scratch,
        } = self;
        let container_members = &mut members[container.first_member..];
        let compare_names = |a: &Member, b: &Member| {
            let name = |member: &Member| &output[member.start..member.name_end];
            a.name_prefix
                .cmp(&b.name_prefix)
                .then_with(|| name(a).cmp(name(b)))
        };
        let is_sorted = container_members.is_sorted_by(|a, b| compare_names(a, b).is_le());
        if !is_sorted {
            container_members.sort_by(compare_names);
            scratch.clear();
            scratch.reserve(output.len() - container.start + SHORT_COPY_LENGTH);
            for member in container_members {
                append_prefix(scratch, &output[member.start..], member.end - member.start);
            }
        }
        members.truncate(container.first_member);

        let content = if is_sorted {
            &output[container.start..]
        } else {
            &scratch[..]
        };
        if content.len() > MAX_INLINE_LENGTH {
            let hash = blake3::hash(content);
            self.replace_with_hash(container.start, &hash);
        } else if !is_sorted {
            output[container.start..].copy_from_slice(scratch);
        }
    }
}
