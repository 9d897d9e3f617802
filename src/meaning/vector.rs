//! Embeddings, at one byte for each dimension.

/// How many numbers the model gives for a text.
pub const DIMENSIONS: usize = 384;

/// The embedding of a text. `values` times `scale` has length 1.
pub struct Vector {
    scale: f32,
    values: [i8; DIMENSIONS],
}

impl Vector {
    /// The length of [`Vector::to_bytes`].
    pub(super) const BYTES: usize = 4 + DIMENSIONS;

    /// The vector that points the way of `direction`.
    pub fn new(direction: &[f32; DIMENSIONS]) -> Self {
        let step = quantization_step(direction, i8::MAX);
        let values = direction.map(|value| (value / step).round() as i8);
        let scale = 1.0 / (dot(&values, &values).max(1) as f32).sqrt();
        Self { scale, values }
    }

    /// From -1 to 1. This model gives even unrelated texts about 0.7.
    pub fn cosine(&self, other: &Self) -> f32 {
        dot(&self.values, &other.values) as f32 * self.scale * other.scale
    }

    pub(super) fn to_bytes(&self) -> impl Iterator<Item = u8> {
        let values = self.values.map(i8::cast_unsigned);
        self.scale.to_le_bytes().into_iter().chain(values)
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (scale, values) = bytes.split_first_chunk()?;
        let values: [u8; DIMENSIONS] = values.try_into().ok()?;
        Some(Self {
            scale: f32::from_le_bytes(*scale),
            values: values.map(u8::cast_signed),
        })
    }
}

/// What to divide `values` by so that none exceeds `limit`.
pub(super) fn quantization_step(values: &[f32], limit: i8) -> f32 {
    let magnitudes = values.iter().map(|value| value.abs());
    magnitudes.fold(f32::EPSILON, f32::max) / f32::from(limit)
}

fn dot(a: &[i8; DIMENSIONS], b: &[i8; DIMENSIONS]) -> i32 {
    // The sum cannot overflow, and a check for that would keep it from being vectorised.
    let products = a.iter().zip(b).map(|(&a, &b)| i32::from(a) * i32::from(b));
    products.fold(0, i32::wrapping_add)
}
