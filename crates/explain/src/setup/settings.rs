//! The settings of the libraries on the stack, read from the variables of their frames.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::objects::{Inspector, Scope, Value};

/// Where a setting can be read.
pub struct Reading {
    /// The library's own name for it, unless another library has that too.
    pub name: &'static str,
    /// Part of the path of a frame's file.
    pub file: &'static str,
    /// A variable of that frame, and the attributes or keys that lead on from it.
    pub path: &'static str,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    /// The innermost frame that has a setting gives it. Of two readings with one name, the first that is found holds.
    pub fn read<'a>(inspector: &Inspector, scopes: &[Scope], readings: impl Iterator<Item = &'a Reading>) -> Settings {
        let (python, mut settings) = (inspector.python, Settings::default());
        let follow = |object, name| {
            let entry = || python.members(object).into_iter().find(|(key, _)| key == name).map(|(_, value)| value);
            python.attribute(object, name).or_else(entry)
        };
        for Reading { name, file, path } in readings {
            let found = scopes.iter().rev().filter(|scope| scope.code.file.contains(file)).find_map(|scope| {
                let mut names = path.split('.');
                let first = scope.local(names.next()?)?;
                names.try_fold(first, follow)
            });
            if let Some(object) = found {
                settings.0.entry((*name).into()).or_insert_with(|| python.value(object));
            }
        }
        settings
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(Value::is_true)
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        if let Value::Number(number) = self.get(name)? { Some(*number) } else { None }
    }

    /// A whole number from 1 up.
    pub fn count(&self, name: &str) -> Option<u64> {
        self.number(name).filter(|&number| number >= 1.0).map(|number| number as u64)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        if let Value::Text(text) = self.get(name)? { Some(text) } else { None }
    }
}
