//! The evaluator's expressions.

use std::cmp::Ordering;

use ruff_python_ast::{self as ast, CmpOp, Expr, FStringPart, InterpolatedStringElement, Operator, UnaryOp};
use ruff_text_size::Ranged;

use super::evaluator::{Body, Evaluated, Evaluator, Flow};
use super::value::Value;
use crate::names::joined;

/// Python's position `at` in a sequence of this length, which counts from the end if it is negative.
fn position(at: i64, length: usize) -> i64 {
    if at < 0 { at.saturating_add(length as i64) } else { at }
}

impl Evaluator<'_> {
    pub(super) fn value(&mut self, expression: &Expr) -> Evaluated {
        let value = self.nested(|this| this.expression(expression))?;
        self.spend_on(&value).map(|()| value)
    }

    pub(super) fn truth(&mut self, expression: &Expr) -> Evaluated<Option<bool>> {
        self.value(expression).map(|value| self.heap.truth(&value))
    }

    /// The values of a list's or a call's items, with each `*rest` spread out.
    pub(super) fn spread(&mut self, expressions: &[Expr]) -> Evaluated<Vec<Value>> {
        let mut values = Vec::new();
        for expression in expressions {
            match expression {
                Expr::Starred(rest) => values.extend(self.value(&rest.value).map(|rest| self.heap.items(&rest))?),
                single => values.push(self.value(single)?),
            }
        }
        Ok(values)
    }

    /// Follows an expression that may or may not be evaluated, for the changes that it may make.
    fn perhaps(&mut self, expression: &Expr) -> Evaluated {
        self.in_doubt(|this| this.value(expression).map(|_| Flow::Next)).map(|_| Value::Unknown)
    }

    fn expression(&mut self, expression: &Expr) -> Evaluated {
        Ok(match expression {
            Expr::StringLiteral(text) => text.value.to_str().into(),
            Expr::NumberLiteral(number) => {
                number.value.as_int().and_then(ast::Int::as_i64).map_or(Value::Unknown, Value::Int)
            }
            Expr::BooleanLiteral(truth) => Value::Bool(truth.value),
            Expr::NoneLiteral(_) => Value::None,
            Expr::FString(text) => self.formatted(text)?.map_or(Value::Unknown, Value::from),
            Expr::Name(name) => self.look_up(&name.id),
            Expr::List(ast::ExprList { elts, .. })
            | Expr::Tuple(ast::ExprTuple { elts, .. })
            | Expr::Set(ast::ExprSet { elts, .. }) => self.spread(elts).map(|items| self.list(items))?,
            Expr::Dict(literal) => {
                let dict = self.new_dict();
                for item in &literal.items {
                    let key = item.key.as_ref().map(|key| self.value(key)).transpose()?;
                    let value = self.value(&item.value)?;
                    self.spend_on(&Value::Dict(dict))?;
                    match key {
                        Some(key) => self.heap.set(dict, key, value),
                        None => self.update(dict, &value)?,
                    }
                }
                Value::Dict(dict)
            }
            Expr::ListComp(ast::ExprListComp { elt, generators, .. })
            | Expr::SetComp(ast::ExprSetComp { elt, generators, .. })
            | Expr::Generator(ast::ExprGenerator { elt, generators, .. }) => {
                self.comprehension(generators, &|this| this.value(elt))?
            }
            Expr::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => {
                let pair = |this: &mut Self| {
                    let pair = [this.value(key)?, this.value(value)?];
                    Ok(this.list(pair))
                };
                let (pairs, dict) = (self.comprehension(generators, &pair)?, self.new_dict());
                self.update(dict, &pairs).map(|()| Value::Dict(dict))?
            }
            Expr::Attribute(access) => self.value(&access.value).map(|owner| self.attribute(&owner, &access.attr))?,
            Expr::Subscript(access) => self.subscript(access)?,
            Expr::Call(call) => self.call_expression(call)?,
            Expr::BinOp(both) => {
                let (left, right) = (self.value(&both.left)?, self.value(&both.right)?);
                self.combined(&left, both.op, &right)
            }
            Expr::UnaryOp(one) if one.op == UnaryOp::Not => self.truth(&one.operand)?.map(|truth| !truth).into(),
            Expr::UnaryOp(one) if one.op == UnaryOp::USub => {
                self.value(&one.operand)?.int().and_then(i64::checked_neg).map_or(Value::Unknown, Value::Int)
            }
            Expr::BoolOp(chain) => self.first_decisive(chain)?,
            Expr::Compare(chain) => {
                let (mut left, mut holds) = (self.value(&chain.left)?, Some(true));
                for (&operator, right) in chain.ops.iter().zip(&chain.comparators) {
                    let right = self.value(right)?;
                    match self.compare(&left, operator, &right) {
                        Some(false) => return Ok(Value::Bool(false)),
                        verdict => holds = holds.and(verdict),
                    }
                    left = right;
                }
                holds.into()
            }
            Expr::If(choice) => match self.truth(&choice.test)? {
                Some(holds) => self.value(if holds { &choice.body } else { &choice.orelse })?,
                None => self.perhaps(&choice.body).and_then(|_| self.perhaps(&choice.orelse))?,
            },
            Expr::Lambda(lambda) => {
                self.spend(lambda.range().len().to_usize() * 16)?;
                let parameters = lambda.parameters.as_deref().cloned().unwrap_or_default();
                self.define(parameters, Body::Lambda((*lambda.body).clone()))
            }
            Expr::Named(named) => {
                let value = self.value(&named.value)?;
                self.assign(&named.target, value.clone(), false).map(|()| value)?
            }
            Expr::Yield(ast::ExprYield { value: Some(value), .. })
            | Expr::YieldFrom(ast::ExprYieldFrom { value, .. }) => {
                let value = self.value(value)?;
                let items = if expression.is_yield_expr() { vec![value] } else { self.heap.items(&value) };
                let items = if self.is_in_doubt() { vec![Value::Gap] } else { items };
                self.frame.yielded.extend(items);
                Value::None
            }
            _ => Value::Unknown,
        })
    }

    /// `a or b`, and `a and b`.
    fn first_decisive(&mut self, chain: &ast::ExprBoolOp) -> Evaluated {
        let (mut last, mut is_known) = (Value::Unknown, true);
        for operand in &chain.values {
            self.doubts += usize::from(!is_known);
            let value = self.value(operand);
            self.doubts -= usize::from(!is_known);
            last = value?;
            match self.heap.truth(&last) {
                // After an unknown operand the value is unknown, but as a condition it is settled all the same.
                Some(truth) if truth == chain.op.is_or() => {
                    return Ok(if is_known { last } else { Value::Bool(truth) });
                }
                truth => is_known &= truth.is_some(),
            }
        }
        Ok(if is_known { last } else { Value::Unknown })
    }

    fn formatted(&mut self, text: &ast::ExprFString) -> Evaluated<Option<String>> {
        let mut pieces = Vec::new();
        for part in text.value.iter() {
            match part {
                FStringPart::Literal(literal) => pieces.push(Some(literal.value.to_string())),
                FStringPart::FString(inner) => {
                    for element in inner.elements.iter() {
                        pieces.push(match element {
                            InterpolatedStringElement::Literal(literal) => Some(literal.value.to_string()),
                            InterpolatedStringElement::Interpolation(field) => {
                                let is_plain = field.format_spec.is_none() && field.conversion.is_none();
                                self.value(&field.expression)?.shown().filter(|_| is_plain)
                            }
                        });
                    }
                }
            }
        }
        Ok(pieces.into_iter().collect())
    }

    fn comprehension(&mut self, loops: &[ast::Comprehension], item: &dyn Fn(&mut Self) -> Evaluated) -> Evaluated {
        let (outer, mut made) = (self.frame.scope, Vec::new());
        self.frame.scope = self.new_scope(Some(outer));
        let outcome = self.collect(loops, item, &mut made);
        self.frame.scope = outer;
        outcome.map(|()| self.list(made))
    }

    fn collect(
        &mut self,
        loops: &[ast::Comprehension],
        item: &dyn Fn(&mut Self) -> Evaluated,
        made: &mut Vec<Value>,
    ) -> Evaluated<()> {
        let Some((first, inner)) = loops.split_first() else { return item(self).map(|item| made.push(item)) };
        let iterated = self.value(&first.iter)?;
        for value in self.heap.items(&iterated) {
            let mut passes = (!matches!(value, Value::Gap)).then_some(true);
            self.assign(&first.target, value, true)?;
            for test in &first.ifs {
                passes = if passes == Some(true) { self.truth(test)? } else { passes };
            }
            match passes {
                Some(true) => self.nested(|this| this.collect(inner, item, made))?,
                Some(false) => {}
                None => made.push(Value::Gap),
            }
        }
        Ok(())
    }

    fn compare(&self, left: &Value, operator: CmpOp, right: &Value) -> Option<bool> {
        match operator {
            CmpOp::Eq | CmpOp::Is => self.heap.equal(left, right),
            CmpOp::NotEq | CmpOp::IsNot => self.heap.equal(left, right).map(|is_equal| !is_equal),
            CmpOp::In => self.heap.contains(right, left),
            CmpOp::NotIn => self.heap.contains(right, left).map(|is_in| !is_in),
            CmpOp::Lt => self.heap.order(left, right).map(Ordering::is_lt),
            CmpOp::LtE => self.heap.order(left, right).map(Ordering::is_le),
            CmpOp::Gt => self.heap.order(left, right).map(Ordering::is_gt),
            CmpOp::GtE => self.heap.order(left, right).map(Ordering::is_ge),
        }
    }

    pub(super) fn combined(&mut self, left: &Value, operator: Operator, right: &Value) -> Value {
        let made = match (left, operator, right) {
            (Value::Text(left), Operator::Add, Value::Text(right)) => Some(format!("{left}{right}").into()),
            (Value::Int(left), Operator::Add, Value::Int(right)) => left.checked_add(*right).map(Value::Int),
            (Value::Int(left), Operator::Sub, Value::Int(right)) => left.checked_sub(*right).map(Value::Int),
            (Value::List(_), Operator::Add | Operator::BitOr, _) | (_, Operator::Add, Value::List(_)) => {
                Some(self.list([self.heap.items(left), self.heap.items(right)].concat()))
            }
            (Value::Path(folder), Operator::Div, _) => {
                right.text().map(|name| Value::Path(joined(folder, name).into()))
            }
            (Value::Text(template), Operator::Mod, _) => {
                let values = if matches!(right, Value::List(_)) { self.heap.items(right) } else { vec![right.clone()] };
                super::strings::filled(&template.replace("%d", "%s"), "%s", &values)
            }
            _ => None,
        };
        made.unwrap_or(Value::Unknown)
    }

    fn subscript(&mut self, access: &ast::ExprSubscript) -> Evaluated {
        let container = self.value(&access.value)?;
        if let Expr::Slice(slice) = &*access.slice {
            let mut bound = |bound: &Option<Box<Expr>>, usual| match bound {
                Some(bound) => self.value(bound).map(|bound| bound.int()),
                None => Ok(Some(usual)),
            };
            let bounds = bound(&slice.lower, 0)?.zip(bound(&slice.upper, i64::MAX)?).filter(|_| slice.step.is_none());
            let Some(((lower, upper), items)) = bounds.zip(self.heap.all_items(&container)) else {
                return Ok(Value::Unknown);
            };
            let [lower, upper] =
                [lower, upper].map(|at| position(at, items.len()).clamp(0, items.len() as i64) as usize);
            let part = &items[lower..upper.max(lower)];
            return Ok(match container {
                Value::Text(_) => part.iter().filter_map(Value::text).collect::<String>().into(),
                _ => self.list(part.to_vec()),
            });
        }
        let found = match (&container, self.value(&access.slice)?) {
            (Value::Dict(dict), key) => self.heap.get(*dict, &key),
            (Value::External(name), key) if &**name == "os.environ" => self.variable(&key),
            (Value::Match(groups), Value::Int(at)) => self.heap.lists[*groups].get(at as usize).cloned(),
            (_, Value::Int(at)) if let Some(items) = self.heap.all_items(&container) => {
                usize::try_from(position(at, items.len())).ok().and_then(|at| items.get(at).cloned())
            }
            _ => Some(Value::Unknown),
        };
        found.map_or_else(|| self.missing(), Ok)
    }
}
