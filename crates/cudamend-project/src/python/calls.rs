//! The evaluator's calls: of the code's own functions, of Python's built-in ones, and on lists and dictionaries.

use ruff_python_ast::{self as ast, Expr};
use ruff_text_size::Ranged;

use super::evaluator::{Body, Evaluated, Evaluator, Flow, Frame, Observed};
use super::value::{Value, has_gap};

/// The calls whose arguments are the point of an evaluation.
const OBSERVED: [&str; 7] = [
    "setup",
    "setuptools.setup",
    "distutils.core.setup",
    "numpy.distutils.core.setup",
    "skbuild.setup",
    "sys.path.append",
    "sys.path.insert",
];

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub positional: Vec<Value>,
    pub named: Vec<(String, Value)>,
    /// Whether `**` may have added others.
    pub has_more: bool,
}

impl Arguments {
    pub fn of(positional: impl IntoIterator<Item = Value>) -> Self {
        Self { positional: positional.into_iter().collect(), ..Self::default() }
    }

    pub fn named(&self, name: &str) -> Option<&Value> {
        self.named.iter().rfind(|(given, _)| given == name).map(|(_, value)| value)
    }

    /// The parameter at this position, however it was passed.
    pub fn get(&self, at: usize, name: &str) -> Option<&Value> {
        self.positional.get(at).or_else(|| self.named(name))
    }

    pub fn text(&self, at: usize) -> Option<&str> {
        self.positional.get(at)?.text()
    }
}

impl Evaluator<'_> {
    fn arguments(&mut self, given: &ast::Arguments) -> Evaluated<Arguments> {
        let mut arguments = Arguments::of(self.spread(&given.args)?);
        for keyword in &given.keywords {
            match (&keyword.arg, self.value(&keyword.value)?) {
                (Some(name), value) => arguments.named.push((name.to_string(), value)),
                (None, Value::Dict(dict)) => {
                    for (key, value) in &self.heap.dicts[dict] {
                        match key.text() {
                            Some(name) => arguments.named.push((name.to_owned(), value.clone())),
                            None => arguments.has_more = true,
                        }
                    }
                }
                (None, _) => arguments.has_more = true,
            }
        }
        Ok(arguments)
    }

    pub(super) fn call_expression(&mut self, call: &ast::ExprCall) -> Evaluated {
        let function = match &*call.func {
            Expr::Attribute(access) => match self.value(&access.value)? {
                Value::External(owner) => Value::External(format!("{owner}.{}", access.attr).into()),
                module @ Value::Module(_) => self.attribute(&module, &access.attr),
                owner => {
                    let arguments = self.arguments(&call.arguments)?;
                    return self.method(&owner, &access.attr, &arguments);
                }
            },
            other => self.value(other)?,
        };
        let arguments = self.arguments(&call.arguments)?;
        match function {
            Value::External(name) if OBSERVED.contains(&&*name) => {
                self.observed.push(Observed { name: name.to_string(), arguments, offset: call.start().to_usize() });
                Ok(Value::Unknown)
            }
            function => self.call(&function, &arguments),
        }
    }

    fn call(&mut self, function: &Value, arguments: &Arguments) -> Evaluated {
        let made = match function {
            _ if has_gap(&arguments.positional) => None,
            Value::Function(function) => Some(self.nested(|this| this.own_function(*function, arguments))?),
            Value::External(name) => match (name.strip_prefix("str."), arguments.positional.split_first()) {
                (Some(name), Some((text, rest))) => Some(self.method(text, name, &Arguments::of(rest.to_vec()))?),
                _ => match self.nested(|this| this.built_in(name, arguments))? {
                    None => self.library_function(name, arguments)?,
                    made => made,
                },
            },
            _ => None,
        };
        Ok(made.unwrap_or_else(|| self.not_followed(arguments)))
    }

    /// A call that we do not model may change whatever it is given.
    fn not_followed(&mut self, arguments: &Arguments) -> Value {
        self.unfollowed += 1;
        let given = arguments.positional.iter().chain(arguments.named.iter().map(|(_, value)| value));
        given.for_each(|value| self.heap.spoil(value));
        Value::Unknown
    }

    fn own_function(&mut self, number: usize, arguments: &Arguments) -> Evaluated {
        let function = self.functions[number].clone();
        let inherited_doubt = usize::from(self.is_in_doubt());
        let frame = Frame { scope: self.new_scope(Some(function.scope)), ..Frame::default() };
        let outer = std::mem::replace(&mut self.frame, frame);
        self.doubts += inherited_doubt;
        let flow = self.bind_parameters(&function.parameters, arguments).and_then(|()| match &function.body {
            Body::Block { statements, .. } => self.block(statements),
            Body::Lambda(body) => self.value(body).map(Flow::Return),
        });
        self.doubts -= inherited_doubt;
        let frame = std::mem::replace(&mut self.frame, outer);
        Ok(match flow? {
            _ if matches!(function.body, Body::Block { is_generator: true, .. }) => self.list(frame.yielded),
            _ if frame.may_have_returned => Value::Unknown,
            Flow::Return(value) => value,
            _ => Value::None,
        })
    }

    fn bind_parameters(&mut self, parameters: &ast::Parameters, arguments: &Arguments) -> Evaluated<()> {
        let mut positional = arguments.positional.iter().cloned();
        let by_position = parameters.posonlyargs.len() + parameters.args.len();
        for (at, parameter) in parameters.iter_non_variadic_params().enumerate() {
            self.spend(64 + arguments.named.len())?;
            let given = (at < by_position).then(|| positional.next()).flatten();
            let value = match (given.or_else(|| arguments.named(parameter.name()).cloned()), &parameter.default) {
                (Some(value), _) => value,
                (None, Some(default)) if !arguments.has_more => self.value(default)?,
                _ => Value::Unknown,
            };
            self.bind(parameter.name(), value);
        }
        if let Some(rest) = &parameters.vararg {
            let rest_value = self.list(positional);
            self.bind(&rest.name, rest_value);
        }
        if let Some(rest) = &parameters.kwarg {
            let others = arguments.named.iter().filter(|(name, _)| !parameters.includes(name)).cloned().collect();
            let dict =
                self.dict_of(&Arguments { positional: Vec::new(), named: others, has_more: arguments.has_more })?;
            self.bind(&rest.name, Value::Dict(dict));
        }
        Ok(())
    }

    /// What `dict()` gives.
    fn dict_of(&mut self, arguments: &Arguments) -> Evaluated<usize> {
        let dict = self.new_dict();
        let more = arguments.has_more.then_some(&Value::Unknown);
        arguments.positional.iter().chain(more).try_for_each(|pairs| self.update(dict, pairs))?;
        for (name, value) in &arguments.named {
            self.spend_on(&Value::Dict(dict))?;
            self.heap.set(dict, name.as_str().into(), value.clone());
        }
        Ok(dict)
    }

    /// Adds the entries of a dictionary, or a list of pairs.
    pub(super) fn update(&mut self, dict: usize, pairs: &Value) -> Evaluated<()> {
        let pair = |item: &Value| match item {
            Value::List(pair) if let [key, value] = &self.heap.lists[*pair][..] => (key.clone(), value.clone()),
            _ => (Value::Gap, Value::Unknown),
        };
        let entries = match pairs {
            Value::Dict(other) => self.heap.dicts[*other].clone(),
            _ => self.heap.items(pairs).iter().map(pair).collect(),
        };
        entries.into_iter().try_for_each(|(key, value)| {
            self.heap.set(dict, key, value);
            self.spend_on(&Value::Dict(dict))
        })
    }

    pub(super) fn extend(&mut self, list: usize, more: &Value) {
        let items = if self.is_in_doubt() { vec![Value::Gap] } else { self.heap.items(more) };
        self.heap.lists[list].extend(items);
    }

    /// The items of each item, in one list.
    fn flattened(&mut self, lists: &[Value]) -> Evaluated {
        lists.iter().try_for_each(|list| self.spend_on(list))?;
        Ok(self.list(lists.iter().flat_map(|list| self.heap.items(list)).collect::<Vec<_>>()))
    }

    fn built_in(&mut self, name: &str, arguments: &Arguments) -> Evaluated<Option<Value>> {
        let first = arguments.positional.first().cloned();
        let items = |this: &Self| first.as_ref().map_or(Vec::new(), |first| this.heap.items(first));
        Ok(match (name, &arguments.positional[..]) {
            ("print" | "warnings.warn", _) => Some(Value::None),
            // The order of requirements does not matter.
            ("list" | "tuple" | "set" | "frozenset" | "sorted", _) => Some(self.list(items(self))),
            ("dict" | "collections.OrderedDict", _) => Some(Value::Dict(self.dict_of(arguments)?)),
            ("str" | "os.fspath", [value]) => Some(value.shown().map_or(Value::Unknown, Value::from)),
            ("int", [value]) => value.shown().and_then(|text| text.parse().ok()).map(Value::Int),
            ("bool", [value]) => Some(self.heap.truth(value).into()),
            ("len", [value]) => {
                Some(self.heap.all_items(value).map_or(Value::Unknown, |it| Value::Int(it.len() as i64)))
            }
            ("isinstance", [value, Value::External(class)]) => Some(match (value, &**class) {
                (Value::Text(_), "str") | (Value::Dict(_), "dict") => Value::Bool(true),
                (Value::List(_), "str" | "dict") | (Value::Text(_), "list" | "tuple" | "dict") => Value::Bool(false),
                _ => Value::Unknown,
            }),
            ("any" | "all", [_]) => {
                let truths: Vec<_> = items(self).iter().map(|item| self.heap.truth(item)).collect();
                let decisive = name == "any";
                let is_decided = truths.contains(&Some(decisive));
                Some(if is_decided { Some(decisive) } else { (!truths.contains(&None)).then_some(!decisive) }.into())
            }
            ("enumerate", [value]) => self.heap.all_items(value).map(|items| {
                let pairs: Vec<_> = (0..).zip(items).map(|(at, item)| self.list([Value::Int(at), item])).collect();
                self.list(pairs)
            }),
            ("sum", [_, start @ Value::List(_)]) => Some(self.flattened(&[vec![start.clone()], items(self)].concat())?),
            ("itertools.chain", lists) => Some(self.flattened(lists)?),
            ("itertools.chain.from_iterable", [_]) => Some(self.flattened(&items(self))?),
            ("map" | "filter", [function, iterated]) => {
                let mut made = Vec::new();
                for item in self.heap.items(iterated) {
                    let outcome = match function {
                        Value::None => item.clone(),
                        _ => self.call(function, &Arguments::of([item.clone()]))?,
                    };
                    self.spend_on(&outcome)?;
                    made.extend(match self.heap.truth(&outcome) {
                        _ if name == "map" && !matches!(item, Value::Gap) => Some(outcome),
                        Some(passes) => passes.then_some(item),
                        None => Some(Value::Gap),
                    });
                }
                Some(self.list(made))
            }
            ("exec", [Value::Text(code)]) => self.execute(code).map(|()| Some(Value::None))?,
            ("exec", [Value::Text(code), Value::Dict(dict)]) if !self.is_in_doubt() => {
                let (outer, inner) = (self.frame.scope, self.new_scope(None));
                self.frame.scope = inner;
                let outcome = self.execute(code);
                self.frame.scope = outer;
                let mut named = Vec::from_iter(self.scopes[inner].names.clone());
                named.sort_by(|(one, _), (other, _)| one.cmp(other));
                let names = self.dict_of(&Arguments { named, ..Arguments::default() })?;
                outcome.and_then(|()| self.update(*dict, &Value::Dict(names))).map(|()| Some(Value::None))?
            }
            ("compile", [code, ..]) => Some(code.clone()),
            ("exit" | "quit" | "sys.exit", _) => return Err(super::evaluator::Raised),
            _ => None,
        })
    }

    fn method(&mut self, owner: &Value, name: &str, arguments: &Arguments) -> Evaluated {
        let made = match owner {
            Value::List(list) => self.list_method(*list, name, arguments),
            Value::Dict(dict) => self.dict_method(*dict, name, arguments)?,
            Value::Text(text) => self.text_method(text, name, arguments),
            Value::Pattern(pattern) => self.pattern_method(pattern, name, arguments)?,
            _ => self.library_method(owner, name, arguments)?,
        };
        Ok(made.unwrap_or_else(|| {
            self.heap.spoil(owner);
            self.not_followed(arguments)
        }))
    }

    fn list_method(&mut self, list: usize, name: &str, arguments: &Arguments) -> Option<Value> {
        match (name, &arguments.positional[..]) {
            ("copy", []) => return Some(self.list(self.heap.lists[list].clone())),
            ("sort", _) => {}
            _ if self.is_in_doubt() => return None,
            ("append" | "add", [item]) => self.heap.lists[list].push(item.clone()),
            ("insert", [Value::Int(at @ 0..), item]) => {
                let items = &mut self.heap.lists[list];
                items.insert(items.len().min(*at as usize), item.clone());
            }
            ("extend" | "update", [more]) => self.extend(list, more),
            ("remove", [item]) => {
                let at = self.heap.lists[list].iter().position(|other| self.heap.equal(other, item) == Some(true))?;
                self.heap.lists[list].remove(at);
            }
            _ => return None,
        }
        Some(Value::None)
    }

    fn dict_method(&mut self, dict: usize, name: &str, arguments: &Arguments) -> Evaluated<Option<Value>> {
        let entries = self.heap.dicts[dict].clone().into_iter();
        let default = || arguments.positional.get(1).cloned().unwrap_or(Value::None);
        Ok(Some(match (name, &arguments.positional[..]) {
            ("keys" | "values" | "items", []) => {
                let each = entries.map(|(key, value)| match name {
                    _ if matches!(key, Value::Gap) => key,
                    "keys" => key,
                    "values" => value,
                    _ => self.list([key, value]),
                });
                let each: Vec<_> = each.collect();
                self.list(each)
            }
            ("copy", []) => Value::Dict(self.dict_of(&Arguments::of([Value::Dict(dict)]))?),
            ("get", [key, ..]) => self.heap.get(dict, key).unwrap_or_else(default),
            _ if self.is_in_doubt() => return Ok(None),
            ("update", _) => {
                let more = self.dict_of(arguments)?;
                self.update(dict, &Value::Dict(more)).map(|()| Value::None)?
            }
            ("pop" | "setdefault", [key @ Value::Text(_), ..]) => {
                let value = self.heap.get(dict, key).unwrap_or_else(default);
                if name == "pop" {
                    self.heap.remove(dict, key)
                } else {
                    self.heap.set(dict, key.clone(), value.clone())
                }
                value
            }
            _ => return Ok(None),
        }))
    }
}
