//! What the job had in hand as its backward passes began: the whole of a forward pass that has fitted.

/// The bytes of a device's tracks as one call of `backward()` began.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pass {
    /// Made inside a model.
    pub model: u64,
    /// Made by the job outside any model, such as its data and its loss.
    pub job: u64,
    /// Made by earlier backward passes.
    pub gradients: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Passes {
    pub latest: Pass,
    /// The largest of those before the latest.
    pub earlier: Pass,
}

impl Passes {
    pub fn add(&mut self, pass: Pass) {
        (self.earlier, self.latest) = (self.largest(), pass);
    }

    pub fn largest(&self) -> Pass {
        let Passes { latest, earlier } = *self;
        let larger = if latest.model + latest.job > earlier.model + earlier.job { latest } else { earlier };
        Pass { gradients: latest.gradients.max(earlier.gradients), ..larger }
    }
}
