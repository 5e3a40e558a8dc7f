package main

import (
	"fmt"
	"math"
)

// A bound is a target that is not a ratio to one peer.
type bound struct {
	title  string
	metric metric
	// value returns false if the figures that it needs have not been measured.
	value func(results) (float64, bool)
	// The value must be under limit, or may equal it if atMost is set.
	limit  float64
	atMost bool
}

// watchBound is the most watches that one kind may hold where it has the rights.
const watchBound = 100

func bounds(s size) []bound {
	under := func(title, work string, m metric, limit float64) bound {
		return bound{title: title, metric: m, limit: limit, value: func(r results) (float64, bool) { return r.figure(work, ours, m) }}
	}
	atMost := func(title, work string, m metric, limit float64) bound {
		b := under(title, work, m, limit)
		b.atMost = true
		return b
	}
	grows := func(title, from, to string, m metric, limit float64) bound {
		return bound{title: title, metric: growth, limit: limit, value: func(r results) (float64, bool) {
			before, haveBefore := r.figure(from, ours, m)
			after, haveAfter := r.figure(to, ours, m)
			return after / before, haveBefore && haveAfter
		}}
	}
	tenfold := func(m metric) bound {
		return grows("Ten times as many unwanted Secrets: "+string(m), "secrets-packed", "secrets-tenfold", m, noise)
	}
	hanging := fmt.Sprintf("The time to read %d clusters, beside %d that hang", s.of(90), s.of(10))
	bindings := "The controller makes " + count(s.of(2000)) + " EnvBindings ready"
	all := count(configMaps) + " ConfigMaps, all wanted by name"
	start := "A start with " + count(curvePoints[len(curvePoints)-1]) + " observers"
	restart := "A restart of the server under " + count(s.of(4000)) + " watches"
	furtherUnread := bound{
		title: "An operator watches ten times as many unread Secrets and ConfigMaps", metric: perUnread, limit: 1 << 10, atMost: true,
		value: func(r results) (float64, bool) {
			before, haveBefore := r.figure("operator-secrets", ours, kept)
			after, haveAfter := r.figure("operator-secrets-tenfold", ours, kept)
			return (after - before) / float64(2*9*s.of(largeSettings)), haveBefore && haveAfter
		},
	}
	fewRequests := func(work string) bound {
		return atMost(operatorTitle(s, work), work, requests, float64(s.of(firstReads)/10))
	}
	inProportion := func(work string) bound {
		return grows("The server's CPU for those, against that for a tenth of them", work+"-tenth", work, serverCPU, 10*noise)
	}
	shops := fleets(s)[0].title
	return []bound{
		furtherUnread,
		fewRequests("operator-names"), inProportion("operator-names"), fewRequests("operator-selectors"), inProportion("operator-selectors"),
		atMost(shops, "sets", restWrites, 0), atMost(shops, "sets", restartWrites, 0), atMost(shops, "sets", perRepair, 1),
		atMost(packedSecrets, "secrets-packed", repeated, 0), atMost(packedSecrets, "secrets-packed", watches, watchBound),
		atMost(spreadSecrets, "secrets-spread", repeated, 0), atMost(spreadSecrets, "secrets-spread", watches, watchBound),
		tenfold(kept), tenfold(received),
		under("Others write large Secrets in the scope: their bytes received", "churn", share, 0.01),
		under(all, "bulk", requests, configMaps/10),
		under(all+", two at a time", "bulk-waiting", requests, configMaps/10),
		atMost(fmt.Sprint(pathCount, " paths, three structs and Track on one object"), "paths", watches, 2),
		under("Three replicas with buckets: the most of the objects that one holds", "replicas", share, 0.5),
		atMost(start, costName(10_000, spread), passes, 2), atMost(start, costName(10_000, spread), watches, watchBound),
		under(restart, "restart", elapsed, 30), atMost(restart, "restart", failures, 0),
		under("Cached reads while "+count(2*int(s)/replicas)+" selectors widen to the cluster", "blocking", slowest, 0.05),
		under("A selector's List beside 10× as many objects", "list-growth", growth, 2),
		under("A new reference beside 100× as many namespaces", "reference-growth", growth, 2),
		under("A first read beside another tenant's "+count(s.of(4000)+s.of(9000))+" forbidden references", "noisy", elapsed, 1),
		under(manyIdentities(s), "identities", perRef, 40<<10), atMost(manyIdentities(s), "identities", perMinute, 1),
		atMost(bindings, "bindings", elapsed, 62), atMost(bindings, "bindings", resident, 108<<20),
		grows(hanging, "clusters", "clusters-hanging", elapsed, noise),
		atMost("Nobody reads those clusters any more", "clusters-hanging", leftOver, 0),
	}
}

func boundTable(r results, s size) string {
	var rows [][]string
	var previous string
	for _, b := range bounds(s) {
		value, ok := b.value(r)
		if !ok {
			continue
		}
		target := "under " + b.metric.format(b.limit)
		if b.atMost {
			target = "at most " + b.metric.format(b.limit)
		}
		row := []string{b.title, string(b.metric), b.metric.format(value), target + ": " + verdict(value < b.limit || b.atMost && value == b.limit)}
		if b.title == previous {
			row[0] = ""
		}
		rows, previous = append(rows, row), b.title
	}
	return table([]string{"Work", "Figure", "duckwatch", "Target"}, rows)
}

var curvePeers = []string{perName, oneInformer, tuned}

// best returns the lowest figure of the cost curve's peers, and whose it is.
func (r results) best(work string, m metric) (least float64, peer string) {
	least = math.Inf(1)
	for _, name := range curvePeers {
		if v, ok := r.figure(work, name, m); ok && v < least {
			least, peer = v, name
		}
	}
	return least, peer
}

// curveTable sets each figure of the cost curve against the peer that is best at it.
func curveTable(r results) string {
	var rows [][]string
	for _, l := range layouts {
		for _, references := range curvePoints {
			work, row := costName(references, l), []string{count(references) + ", " + string(l)}
			for _, target := range []struct {
				metric metric
				factor float64
			}{{received, 2}, {serverCPU, 2}, {kept, 1}} {
				us, ok := r.figure(work, ours, target.metric)
				if least, peer := r.best(work, target.metric); ok && peer != "" {
					row = append(row, fmt.Sprintf("%s against %s: %s", target.metric.format(us), target.metric.format(least), verdict(us <= target.factor*least)))
				}
			}
			if len(row) > 1 {
				rows = append(rows, row)
			}
		}
	}
	return table([]string{"Wanted pods", "received, within 2× the best peer", "server CPU, within 2× the best peer", "kept, below every peer"}, rows)
}
