//! The changes that make a step smaller, whatever a library calls them.

/// A batch that is divided into this many parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    /// Its size, where that is known.
    pub from: Option<u64>,
    pub parts: u64,
}

impl Cut {
    pub fn to(self) -> Option<u64> {
        self.from.map(|from| (from / self.parts).max(1))
    }

    pub fn factor(self) -> f64 {
        self.to().zip(self.from).map_or(1.0 / self.parts as f64, |(to, from)| to as f64 / from as f64)
    }

    /// The turns that keep the whole batch.
    pub fn turns(self) -> u64 {
        self.to().zip(self.from).map_or(self.parts, |(to, from)| from.div_ceil(to))
    }

    /// `64`, or `1/4 the size`
    pub fn words(self) -> String {
        self.to().map_or_else(|| format!("1/{} the size", self.parts), |to| to.to_string())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lever {
    /// `is_likely` where the model is in its mode for evaluation.
    NoGrad {
        is_likely: bool,
    },
    /// Free the gradients before the job does something else.
    ZeroGrad,
    /// An update with no temporaries.
    FuseUpdate {
        can_fuse: bool,
    },
    BucketView,
    /// Attention that never makes its scores.
    FuseAttention,
    /// An autoencoder takes one picture at a time.
    Slice {
        batch: u64,
    },
    Batch {
        cut: Cut,
        is_training: bool,
    },
    /// The longest dimension of the buffers that each layer has.
    ShrinkBuffers {
        from: u64,
        to: u64,
    },
    DataOnHost,
    Tile,
    Checkpoint,
    /// The logits are made a few tokens at a time.
    ChunkLoss,
    /// Models that are not running wait on the host.
    OffloadIdle,
    Autocast,
    /// Training in 16 bits alone loses small updates.
    HalveWeights {
        is_trained: bool,
    },
    /// `factor` is what that leaves of the cache.
    NewTokens {
        to: u64,
        factor: f64,
    },
    OffloadCache,
    EightBitOptimiser,
    OffloadOptimiser,
    /// One that keeps next to no state.
    LeanOptimiser,
    Adapters,
    Quantise,
    /// The weights come from the host, layer by layer.
    OffloadWeights,
    /// Over this many times the GPUs.
    Shard {
        times: u64,
    },
    Length {
        from: u64,
        to: u64,
    },
}

impl Lever {
    /// How much it asks of the user, and how much it changes the job's results or its speed.
    pub fn cost(self) -> u32 {
        use Lever::*;
        match self {
            NoGrad { is_likely: true } | ZeroGrad | FuseUpdate { .. } | BucketView | FuseAttention | Slice { .. } => 2,
            Batch { .. } | ShrinkBuffers { .. } | DataOnHost | Tile => 4,
            Checkpoint | OffloadIdle => 6,
            ChunkLoss | NoGrad { is_likely: false } => 7,
            Autocast | NewTokens { .. } => 8,
            OffloadCache | HalveWeights { is_trained: false } => 10,
            EightBitOptimiser | OffloadOptimiser => 11,
            LeanOptimiser => 14,
            HalveWeights { is_trained: true } => 15,
            Adapters => 16,
            Quantise => 18,
            OffloadWeights => 20,
            Shard { .. } => 24,
            Length { .. } => 28,
        }
    }
}
