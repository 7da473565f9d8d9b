//! Names the reference from one object to another. It is done only along the path that is reported.

use std::ffi::{CStr, c_char, c_int};

use whyoom_explain::holder::{Link, Object};

use crate::python::api::{Gil, flag};
use crate::python::layout::field;

const T_OBJECT: c_int = 6;
const T_OBJECT_EX: c_int = 16;
const LONGEST_KEY: usize = 40;

/// `PyMemberDef`
#[repr(C)]
struct MemberDef {
    name: *const c_char,
    kind: c_int,
    offset: isize,
    flags: c_int,
    doc: *const c_char,
}

impl Gil<'_> {
    /// The chain has two objects or more.
    pub fn first_link(&self, chain: &[Object]) -> (Link, usize) {
        let (parent, child, grandchild) = (chain[0], chain[1], chain.get(2).copied());
        let class = self.type_of(parent);
        let one_step = |link| (link, 1);
        if class == self.api.PyCell_Type || child == class {
            one_step(Link::Implicit)
        } else if class == self.api.PyFrame_Type || class == self.api.PyGen_Type {
            one_step(self.in_frame(parent, child).unwrap_or(Link::Implicit))
        } else if let Some(index) = self.items(parent).position(|item| item == child) {
            one_step(Link::Index(index))
        } else if let Some((key, _)) = self.entries(parent).find(|&(_, value)| value == child) {
            one_step(self.key(key).map_or(Link::Member, Link::Key))
        } else if let Some(link) = self.in_function(parent, child, grandchild) {
            link
        } else if let Some(link) = self.in_attributes(parent, child, grandchild) {
            link
        } else if let Some((name, _)) = self.slots(parent).find(|&(_, value)| value == child) {
            one_step(Link::Attribute(name.to_string_lossy().into()))
        } else {
            let is_collection = self.bases(class).any(|base| {
                matches!(&self.name_of_type(base)[..], "deque" | "set" | "frozenset" | "dict" | "SimpleQueue")
            });
            one_step(if is_collection { Link::Member } else { Link::Unknown })
        }
    }

    fn key(&self, key: Object) -> Option<String> {
        if let Some(text) = self.text(key) {
            return (text.len() <= LONGEST_KEY).then(|| format!("'{text}'"));
        }
        self.integer(key).map(|number| number.to_string())
    }

    fn in_frame(&self, object: Object, child: Object) -> Option<Link> {
        // SAFETY: a frame object or a generator that refers to something still has its frame.
        let (frame, code) = unsafe {
            let frame = match self.type_of(object) == self.api.PyGen_Type {
                true => object + self.layout.generator_frame?,
                false => self.layout.frame_object_frame.map_or(object, |offset| field(object, offset)),
            };
            (frame, field::<usize>(frame, self.layout.frame_code) & !3)
        };
        let mut is_alive = false;
        self.traverse(object, &mut |referent| {
            is_alive |= referent == code;
            !is_alive
        });
        (is_alive && self.type_of(code) == self.api.PyCode_Type).then_some(())?;
        let (name, _) = self.locals(frame, code).find(|&(_, value)| value == child)?;
        Some(Link::Local { name, function: self.function_name(code) })
    }

    fn in_function(&self, function: Object, child: Object, cell: Option<Object>) -> Option<(Link, usize)> {
        (self.type_of(function) == self.api.PyFunction_Type).then_some(())?;
        let getters = [self.api.PyFunction_GetCode, self.api.PyFunction_GetClosure, self.api.PyFunction_GetDefaults];
        // SAFETY: it is a function.
        let [code, closure, defaults] = getters.map(|get| unsafe { get(function) });
        if child == defaults {
            return Some((Link::Attribute("__defaults__".into()), 1));
        }
        let index = self.items(closure).position(|item| child == closure && Some(item) == cell)?;
        let first_free = self.variable_names(code).count().checked_sub(self.items(closure).count())?;
        let name = self.variable_names(code).nth(first_free + index)?;
        Some((Link::Local { name, function: self.function_name(code) }, 2))
    }

    /// An object refers to its dict, or, where Python has not made one yet, straight to the values.
    fn in_attributes(&self, parent: Object, child: Object, grandchild: Option<Object>) -> Option<(Link, usize)> {
        let name_in = |dict, wanted| {
            let (name, _) = self.entries(dict).find(|&(_, value)| Some(value) == wanted)?;
            self.text(name).map(Link::Attribute)
        };
        let read = |dict| match dict == child {
            true => name_in(dict, grandchild).map(|link| (link, 2)),
            false => name_in(dict, Some(child)).map(|link| (link, 1)),
        };
        if self.has(parent, flag::TYPE) {
            // SAFETY: it is a type.
            return read(unsafe { field(parent, self.layout.type_dict) });
        }
        // SAFETY: it returns a new reference to the object's own dict, and goes through no descriptor.
        unsafe { self.api.consume((self.api.PyObject_GenericGetDict)(parent, 0), read) }?
    }

    pub fn bases(&self, class: Object) -> impl Iterator<Item = Object> {
        // SAFETY: a type keeps its base alive.
        let base = |&class: &Object| unsafe { field(class, self.layout.type_base) };
        std::iter::successors(Some(class), move |class| Some(base(class)).filter(|&base| base != 0))
    }

    /// `__slots__`, and the fields of built-in types.
    pub fn slots(&self, parent: Object) -> impl Iterator<Item = (&CStr, Object)> {
        // SAFETY: a type's members end at one with no name, and each lies inside the type's objects.
        let of_class = move |class| unsafe {
            let first: *const MemberDef = field(class, self.layout.type_members);
            let members =
                (0..).map_while(move |index| first.as_ref().map(|_| &*first.add(index)).filter(|m| !m.name.is_null()));
            let objects = members.filter(|member| matches!(member.kind, T_OBJECT | T_OBJECT_EX) && member.offset > 0);
            objects.map(move |member| (CStr::from_ptr(member.name), field::<Object>(parent, member.offset as usize)))
        };
        self.bases(self.type_of(parent)).flat_map(of_class).filter(|&(_, value)| value != 0)
    }
}
