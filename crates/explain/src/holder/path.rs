//! Writes the way to the memory as the user would: `history in train()`, `model[1].running_sums`.

use std::collections::BTreeMap;

use super::python::{Hold, Kind, Link, Object, Python};
use super::walk::Tree;
use crate::secrets;

const LONGEST: usize = 100;
/// Where `nn.Module` keeps what reads as its attributes.
const MODULE_TABLES: [&str; 3] = ["_modules", "_buffers", "_parameters"];

/// `claims` are places with their bytes. A variable with less than a tenth of `total` is not the holder.
pub fn heaviest(
    python: &dyn Python,
    tree: &Tree,
    claims: impl Iterator<Item = (usize, u64)>,
    total: u64,
) -> Option<String> {
    let mut weights: BTreeMap<usize, u64> = BTreeMap::new();
    claims.for_each(|(place, bytes)| *weights.entry(place).or_default() += bytes);
    // For each place, and for `None` above the roots: the heaviest child's weight and place, and all children's weight.
    let mut below: BTreeMap<Option<usize>, ((u64, usize), u64)> = BTreeMap::new();
    while let Some((place, weight)) = weights.pop_last() {
        let parent = tree.places[place].parent;
        let (heaviest, all) = below.entry(parent).or_default();
        (*heaviest, *all) = ((*heaviest).max((weight, place)), *all + weight);
        parent.into_iter().for_each(|parent| *weights.entry(parent).or_default() += weight);
    }
    let &((weight, root), _) = below.get(&None)?;
    if weight < total / 10 && tree.places[root].hold < Hold::Exception {
        return None;
    }
    let (mut chain, mut is_one_of_many, mut place) = (vec![tree.places[root].object], vec![false], root);
    while let Some(&((weight, child), all)) = below.get(&Some(place)) {
        chain.push(tree.places[child].object);
        is_one_of_many.push(weight < all - all / 5);
        place = child;
    }
    let name = python.type_name(chain[0]);
    let (start, function) = match (tree.variables.get(&root), tree.places[root].hold) {
        (Some(variable), _) => (variable.name.clone(), variable.function.clone()),
        (None, Hold::Garbage) => (format!("garbage in a cycle: {name}"), None),
        (None, Hold::Exception) => (format!("the exception being handled: {name}"), None),
        (None, _) => (format!("an unnamed {name}"), None),
    };
    Some(write(Clause { text: start, function }, links(python, &chain, &is_one_of_many)))
}

fn links(python: &dyn Python, chain: &[Object], is_one_of_many: &[bool]) -> Vec<Link> {
    let (mut links, mut at) = (Vec::new(), 0);
    while at + 1 < chain.len() {
        let (link, steps) = match [chain[at], chain[at + 1]].map(|object| python.kind(object)) {
            [Kind::Traceback, _] => (Link::Implicit, 1),
            [Kind::Exception, Kind::Traceback] => (Link::Attribute("__traceback__".into()), 1),
            _ => python.link(&chain[at..]),
        };
        at += steps;
        let is_in_module = matches!(links.last(), Some(Link::Attribute(name)) if MODULE_TABLES.contains(&&name[..]));
        let link = match link {
            Link::Key(key) if is_in_module => {
                links.pop();
                let name = key.trim_matches('\'');
                name.parse().map_or_else(|_| Link::Attribute(name.into()), Link::Index)
            }
            Link::Unknown => Link::Attribute(format!("<{}>", python.type_name(chain[at]))),
            link => link,
        };
        match link {
            Link::Implicit => {}
            Link::Index(_) | Link::Key(_) if is_one_of_many[at] => links.push(Link::Member),
            link => links.push(link),
        }
    }
    // The container is the holder, and not its items or the fields of a tuple in it.
    while let Some(first) = links.iter().rposition(|link| *link == Link::Member)
        && links[first + 1..].iter().all(|link| matches!(link, Link::Index(_)))
    {
        links.truncate(first);
    }
    links
}

/// A variable and what follows it.
struct Clause {
    text: String,
    function: Option<String>,
}

fn write(first: Clause, links: Vec<Link>) -> String {
    let (mut done, mut clause) = (Vec::new(), first);
    for link in links {
        match link {
            Link::Attribute(name) => clause.text += &format!(".{}", secrets::text(&name)),
            Link::Index(index) => clause.text += &format!("[{index}]"),
            Link::Key(key) => clause.text += &format!("[{}]", secrets::text(&key)),
            Link::Local { name, function } => {
                done.push(std::mem::replace(&mut clause, Clause { text: name, function: Some(function) }));
            }
            Link::Member | Link::Implicit | Link::Unknown => clause.text += "[*]",
        }
    }
    let spell = |Clause { text, function }| match function {
        Some(function) => format!("{text} in {}()", function.rsplit("<locals>.").next().unwrap_or_default()),
        None => text,
    };
    let whole = match done.into_iter().next() {
        Some(first) => format!("{}, through {}", spell(first), spell(clause)),
        None => spell(clause),
    };
    let characters: Vec<char> = whole.chars().collect();
    match characters.len().checked_sub(LONGEST) {
        Some(excess @ 1..) => characters[..40].iter().chain(&['.'; 3]).chain(&characters[43 + excess..]).collect(),
        _ => whole,
    }
}
