package shape

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	"net/url"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Operators fill the standard fields of a status loosely. This file rewrites each such value
// that has one clear meaning into the form that the reader's struct takes. It goes by the
// JSON names and the Go kinds, so it serves Knative's types, Kubernetes' and a user's own.

// Knative's address has the first spelling, and many objects have the second.
const knativeCerts, usualCerts = "CACerts", "caCerts"

// misspelled looks for the loose values that decode without an error.
func misspelled(doc []byte) bool {
	if bytes.Contains(doc, []byte(usualCerts+`"`)) {
		return true
	}
	for {
		_, rest, found := bytes.Cut(doc, []byte(`status":"`))
		if !found {
			return false
		}
		switch value, _, _ := bytes.Cut(rest, []byte(`"`)); string(value) {
		case "true", "false", "unknown", "TRUE", "FALSE", "UNKNOWN":
			return true
		}
		doc = rest
	}
}

type jsonObject = map[string]any

// A repair returns what a value means for a field of type t, or else the value as it is.
// Nil leaves the field unset.
type repair func(value any, t reflect.Type) any

// tighten returns a copy of an object's JSON with its status repaired.
func tighten(doc []byte, t reflect.Type) (tightened []byte, changed bool) {
	decoder := json.NewDecoder(bytes.NewReader(doc))
	decoder.UseNumber()
	var root jsonObject
	if decoder.Decode(&root) != nil {
		return nil, false
	}
	before, _ := json.Marshal(root) // it has just been decoded
	tightened, _ = json.Marshal(repairMembers(root, t, map[string]repair{"status": repairStatus}))
	return tightened, !bytes.Equal(before, tightened)
}

// fieldOf returns the type that a member of a struct decodes into, or nil.
func fieldOf(t reflect.Type, name string) reflect.Type {
	if t.Kind() == reflect.Struct {
		for _, f := range jsonFields(t, nil) {
			if jsonName(f) == name {
				return pointee(f.Type)
			}
		}
	}
	return nil
}

func repairMembers(value any, t reflect.Type, repairs map[string]repair) any {
	object, _ := value.(jsonObject)
	for name, repair := range repairs {
		if field := fieldOf(t, name); field != nil && object[name] != nil {
			object[name] = repair(object[name], field)
		}
	}
	return value
}

func repairElements(each repair) repair {
	return func(value any, t reflect.Type) any {
		if list, ok := value.([]any); ok && t.Kind() == reflect.Slice {
			for i := range list {
				list[i] = each(list[i], pointee(t.Elem()))
			}
		}
		return value
	}
}

func repairStatus(value any, t reflect.Type) any {
	return repairMembers(value, t, map[string]repair{
		"observedGeneration": repairInteger, "conditions": repairConditions, "annotations": repairAnnotations,
		"address": repairAddress, "addresses": repairElements(repairAddress),
	})
}

var wholeNumber = regexp.MustCompile(`^(\d+)(?:\.0*)?$`)

func repairInteger(value any, t reflect.Type) any {
	if !reflect.Zero(t).CanInt() && !reflect.Zero(t).CanUint() {
		return value
	}
	text := strings.TrimSpace(textOf(value))
	if text == "" {
		return nil
	}
	if match := wholeNumber.FindStringSubmatch(text); match != nil {
		if n, err := strconv.ParseInt(match[1], 10, 64); err == nil {
			return n
		}
	}
	return value
}

// textOf gives a string as it is, and anything else as JSON.
func textOf(value any) string {
	if text, ok := value.(string); ok {
		return text
	}
	text, _ := json.Marshal(value) // it has just been decoded
	return string(text)
}

func repairText(value any, t reflect.Type) any {
	if t.Kind() != reflect.String || value == nil {
		return value
	}
	return textOf(value)
}

func repairAnnotations(value any, t reflect.Type) any {
	if object, ok := value.(jsonObject); ok && t.Kind() == reflect.Map {
		for key := range object {
			object[key] = repairText(object[key], t.Elem())
		}
	}
	return value
}

func repairConditions(value any, t reflect.Type) any {
	if t.Kind() != reflect.Slice {
		return value
	}
	if object, ok := value.(jsonObject); ok {
		value = conditionList(object)
	}
	list, _ := value.([]any)
	isReady := func(condition any) bool {
		object, _ := condition.(jsonObject)
		return object["type"] == "Ready"
	}
	hasReady := slices.ContainsFunc(list, isReady)
	return repairElements(func(condition any, t reflect.Type) any {
		return repairMembers(condition, t, map[string]repair{
			"status":             func(value any, t reflect.Type) any { return repairTruth(value, t, hasReady && !isReady(condition)) },
			"observedGeneration": repairInteger, "reason": repairText, "message": repairText, "severity": repairText,
			"lastTransitionTime": repairTime, "lastUpdateTime": repairTime, "lastProbeTime": repairTime, "lastHeartbeatTime": repairTime,
		})
	})(value, t)
}

// conditionList takes one condition, or several by their types.
func conditionList(object jsonObject) []any {
	if _, isCondition := object["type"].(string); isCondition {
		return []any{object}
	}
	list := []any{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		condition, ok := object[name].(jsonObject)
		if !ok {
			condition = jsonObject{"status": object[name]}
		}
		if condition["type"] == nil {
			condition["type"] = name
		}
		list = append(list, condition)
	}
	return list
}

// repairTruth repairs a condition's status. One that stands beside Ready must not hide it,
// and is Unknown if it cannot be read.
func repairTruth(value any, t reflect.Type, besideReady bool) any {
	// A plain string may be compared with just the spelling that the object has.
	if _, isText := value.(string); t.Kind() != reflect.String || isText && t.Name() != "ConditionStatus" {
		return value
	}
	for _, truth := range []string{"True", "False", "Unknown"} {
		if strings.EqualFold(textOf(value), truth) {
			return truth
		}
	}
	if _, isText := value.(string); !isText && besideReady {
		return "Unknown"
	}
	return value
}

var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00", "2006-01-02 15:04:05 -0700 MST",
	time.RFC1123Z, "Mon, 02 Jan 2006 15:04:05 GMT",
}

// repairTime leaves a time unset unless it names one instant. It only describes a condition,
// and so must not hide it.
func repairTime(value any, t reflect.Type) any {
	if t.Kind() != reflect.Struct || !strings.HasSuffix(t.Name(), "Time") {
		return value
	}
	text, _, _ := strings.Cut(textOf(value), " m=") // Go prints a monotonic clock so
	for _, layout := range timeLayouts {
		if instant, err := time.Parse(layout, text); err == nil {
			return instant.Format(time.RFC3339Nano)
		}
	}
	// From 2001 to 2286, seconds have 10 digits and milliseconds 13.
	if n, err := strconv.ParseFloat(text, 64); err == nil && (n >= 1e9 && n < 1e10 || n >= 1e12 && n < 1e13) {
		if n >= 1e12 {
			n /= 1000
		}
		return time.Unix(int64(math.Floor(n)), 0).UTC().Format(time.RFC3339)
	}
	return nil
}

func repairAddress(value any, t reflect.Type) any {
	switch value := value.(type) {
	case string:
		if parsed, err := url.Parse(value); err == nil && parsed.Scheme != "" && parsed.Host != "" && fieldOf(t, "url") != nil {
			return jsonObject{"url": value}
		}
	case jsonObject:
		if value[knativeCerts] == nil && value[usualCerts] != nil && fieldOf(t, knativeCerts) != nil {
			value[knativeCerts] = value[usualCerts]
		}
	}
	return value
}
