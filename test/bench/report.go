package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A comparison sets one figure of ours against a peer's.
type comparison struct {
	title, work string
	us, peer    string
	metric      metric
	// target is the least that the peer's figure over ours should be.
	target float64
}

const packedSecrets, spreadSecrets = "25 small Secrets beside 400 of 200 KB", "One Secret in each of 300 namespaces"

// operatorTitles names the works of an operator that have a peer, in the order of the page.
func operatorTitles(s size) [][2]string {
	large, pods := count(s.of(largeSettings)), count(s.of(operatorWorkloads)*replicas)
	start := "An operator starts with " + count(s.of(startingApps)) + " objects, at 5 ms for a request"
	return [][2]string{
		{"operator-secrets", fmt.Sprintf("An operator watches %s Secrets and %[1]s ConfigMaps of 100 KB, and reads %d of each", large, s.of(readSettings))},
		{"operator-secrets-all", "It reads all those Secrets and ConfigMaps"},
		{"operator-secrets-shared", "Three of its controllers watch them"},
		{"operator-secrets-metadata", "It watches them with OnlyMetadata"},
		{"operator-fresh", count(s.of(freshTries)) + " typed reads, each after an event of OnlyMetadata"},
		{"operator-secrets-on-demand", "It reads the few without watching"},
		{"operator-secrets-updates", count(s.of(secretUpdates)) + " of its unread Secrets change"},
		{"operator-pods", "An operator watches " + pods + " pods, and reads 1%"},
		{"operator-pods-all", "It reads all those pods"},
		{"operator-pods-updates", count(s.of(podUpdates)) + " of its unread pods change"},
		{"operator-start", start},
		{"operator-start-on-demand", "That start without informers for what they read"},
		{"operator-names", "An operator makes " + count(s.of(firstReads)) + " first reads by name"},
		{"operator-selectors", "An operator makes " + count(s.of(firstReads)) + " first reads by selector"},
	}
}

func operatorTitle(s size, work string) string {
	all := operatorTitles(s)
	return all[slices.IndexFunc(all, func(title [2]string) bool { return title[0] == work })][1]
}

func manyIdentities(s size) string { return count(s.of(1000)) + " identities with one reference each" }

func comparisons(s size) []comparison {
	var all []comparison
	type goal struct {
		metric metric
		target float64
	}
	add := func(title, work, us, peer string, goals ...goal) {
		for _, g := range goals {
			all = append(all, comparison{title, work, us, peer, g.metric, g.target})
		}
	}
	n := count(int(s))
	addOperator := func(work string, goals ...goal) { add(operatorTitle(s, work), work, ours, stockManager, goals...) }
	littleCPU, allRead := goal{cpu, 1 / 2.5}, []goal{{kept, 1 / 1.15}, {residentGrowth, 1 / 1.15}, {perGet, 1 / 1.5}}
	addOperator("operator-secrets", goal{kept, 20}, goal{residentGrowth, 5}, littleCPU)
	addOperator("operator-secrets-all", allRead...)
	addOperator("operator-secrets-shared", goal{downloads, 1}, goal{received, 1 / noise}, littleCPU)
	addOperator("operator-secrets-metadata", goal{kept, 20}, goal{received, 20})
	addOperator("operator-fresh", goal{staleReads, none})
	addOperator("operator-secrets-on-demand", goal{kept, 20}, goal{perGet, 1 / 1.5})
	addOperator("operator-secrets-updates", littleCPU)
	addOperator("operator-pods", goal{kept, 8}, goal{residentGrowth, 3}, littleCPU)
	addOperator("operator-pods-all", allRead...)
	addOperator("operator-pods-updates", littleCPU)
	addOperator("operator-start", goal{elapsed, 1 / 3.0})
	addOperator("operator-start-on-demand", goal{elapsed, 1 / 3.0})
	for _, f := range fleets(s) {
		add(f.title, f.name, ours, createOrUpdate, goal{elapsed, 1}, goal{kept, 1 / 1.2})
		if f.namespaces < f.parents {
			add("The same", f.name, ours, alwaysApply, goal{elapsed, 1})
		}
	}
	add(packedSecrets, "secrets-packed", ours, tuned, goal{kept, 1}, goal{received, 1}, goal{elapsed, 1})
	add(spreadSecrets, "secrets-spread", ours, tuned, goal{kept, 1}, goal{received, 1}, goal{elapsed, 1})
	add(manyIdentities(s), "identities", ours, factoryEach, goal{perRef, 1}, goal{perStack, 1}, goal{perMinute, 1})
	add("Read 10 pods by name as a duck type", "names", ours, knative, goal{elapsed, 100}, goal{kept, 100})
	add("Track "+n+" pods, metadata only", "track", ours, metadatas, goal{kept, 4}, goal{peak, 3}, goal{cpu, 1})
	add("List "+n+" custom objects as a small struct", "list", oursSmall, knative, goal{cpu, 12}, goal{peak, 25}, goal{kept, 6})
	add("The same as AddressableType", "list", ours, knative, goal{cpu, 5}, goal{peak, 8})
	add(count(s.of(10_000))+" selectors in a namespace", "selectors", ours, knative, goal{perEvent, 200}, goal{perUpdate, 200})
	add(count(s.of(100_000))+" exact references", "exact", ours, knative, goal{perRef, 2}, goal{perEvent, 1}, goal{perUpdate, 1}, goal{perTrack, 1}, goal{perForget, 1000})
	add(count(s.of(10_000))+" writes to unread fields", "unread", ours, knative, goal{wakes, none})
	add("Write to reconcile, 200 a second", "latency", ours, bareWatch, goal{p50, 1 / 1.2}, goal{p99, 1 / 1.2})
	add("The same where each write needs a fill", "latency-fill", ours, bareWatch, goal{p50, 1 / 2.0})
	return all
}

// none as a target says that our figure should be zero.
const none = 0

func (r results) figure(work, contender string, m metric) (float64, bool) {
	v, ok := r[work].Medians[contender][m]
	return v, ok
}

func (c comparison) figures(r results) (us, peer float64, ok bool) {
	us, haveUs := r.figure(c.work, c.us, c.metric)
	peer, havePeer := r.figure(c.work, c.peer, c.metric)
	return us, peer, haveUs && havePeer
}

func (c comparison) met(us, peer float64) bool {
	if c.target == none {
		return us == 0
	}
	return peer >= c.target*us
}

// ratio says how our figure stands to a peer's.
func ratio(us, peer float64) string {
	switch {
	case us == 0 || peer == 0:
		return ""
	case round(max(us, peer)/min(us, peer)) == "1.0":
		return "the same"
	case us > peer:
		return round(us/peer) + "× more"
	}
	return round(peer/us) + "× less"
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// A section is a part of the page that is made from the figures.
type section struct{ name, text string }

func sections(r results, s size) []section {
	return []section{
		{"targets", targetTable(r, s)},
		{"bounds", boundTable(r, s)},
		{"curve", curveTable(r)},
		{"losses", lossTable(r, s)},
		{"reads", readTable(r, s)},
		{"sets", setTable(r, s)},
		{"cost", costTable(r)},
		{"index", indexTable(r, s)},
		{"scale", scaleTable(r, s)},
		{"machine", machines(r)},
	}
}

func targetTable(r results, s size) string {
	var rows [][]string
	var previous string
	for _, c := range comparisons(s) {
		us, peer, ok := c.figures(r)
		if !ok {
			continue
		}
		target := strings.TrimSuffix(round(c.target), ".0") + "× less"
		switch {
		case c.target == none:
			target = "none"
		case c.target == 1:
			target = "no more"
		case c.target < 1:
			target = fmt.Sprintf("within %.3g×", 1/c.target)
		}
		row := []string{c.title, c.peer, string(c.metric), c.metric.format(peer), c.metric.format(us), ratio(us, peer), target + ": " + verdict(c.met(us, peer))}
		if c.title == previous {
			row[0], row[1] = "", ""
		}
		rows, previous = append(rows, row), c.title
	}
	return table([]string{"Work", "Peer", "Figure", "The peer", "duckwatch", "Ratio", "Target"}, rows)
}

// titles names the works that have peers, in the order of the page.
func titles(s size) [][2]string {
	n, scaled := count(int(s)), count(scaleFactor*int(s))
	return append(operatorTitles(s), [][2]string{
		{"secrets-packed", packedSecrets},
		{"secrets-spread", spreadSecrets},
		{"secrets-tenfold", "25 small Secrets beside 4,000 of 200 KB"},
		{"clusters-hanging", count(s.of(90)) + " clusters"},
		{"names", "10 pods by name"},
		{"list", "List " + n + " custom objects"},
		{"track", "Track " + n + " pods"},
		{"track-paged", "Track " + n + " pods, paged"},
		{"scale", "Track " + scaled + " pods"},
		{"scale-paged", "Track " + scaled + " pods, paged"},
		{"selectors", count(s.of(10_000)) + " selectors"},
		{"exact", count(s.of(100_000)) + " exact references"},
		{"latency", "Write to reconcile"},
		{"latency-fill", "Write to reconcile, with a fill"},
	}...)
}

// noise is the factor below which a difference is not counted.
const noise = 1.1

// lossTable lists every figure in which any peer is ahead by more than noise.
func lossTable(r results, s size) string {
	var rows [][]string
	for _, title := range titles(s) {
		medians := r[title[0]].Medians
		for _, name := range slices.Sorted(maps.Keys(medians)) {
			for _, m := range slices.Sorted(maps.Keys(medians[ours])) {
				if us, peer := medians[ours][m], medians[name][m]; !strings.HasPrefix(name, ours) && peer > 0 && us > noise*peer {
					rows = append(rows, []string{title[1], name, string(m), m.format(peer), m.format(us), ratio(us, peer)})
				}
			}
		}
	}
	return table([]string{"Work", "Peer", "Figure", "The peer", "duckwatch", "Ratio"}, rows)
}

// A grid is a table with a row for each contender and a column for each metric.
type grid struct {
	metrics []metric
	rows    [][]string
}

func (g *grid) add(r results, work, title string, contenders ...string) {
	for _, name := range contenders {
		if f, ok := r[work].Medians[name]; ok {
			row := []string{title, name}
			for _, m := range g.metrics {
				row = append(row, m.format(f[m]))
			}
			g.rows, title = append(g.rows, row), ""
		}
	}
}

func (g *grid) table(subject string) string {
	heading := []string{subject, "Contender"}
	for _, m := range g.metrics {
		heading = append(heading, string(m))
	}
	return table(heading, g.rows)
}

func readTable(r results, s size) string {
	g := grid{metrics: []metric{elapsed, cpu, kept, peak, resident, serverCPU, received}}
	for _, title := range titles(s) {
		if _, metered := r.figure(title[0], ours, elapsed); metered {
			g.add(r, title[0], title[1], oursSmall, ours, tuned, stockManager, uncachedManager, defaultCache, knative, dynamics, metadatas)
		}
	}
	return g.table("Work")
}

func setTable(r results, s size) string {
	g := grid{metrics: []metric{elapsed, cpu, serverCPU, kept, resident, firstWrites, firstEvents, restWrites, perRestPass, perRepair, restartWrites, restartTime}}
	for _, f := range fleets(s) {
		g.add(r, f.name, f.title, ours, createOrUpdate, alwaysApply)
	}
	return g.table("Work")
}

func indexTable(r results, s size) string {
	g := grid{metrics: []metric{perRef, perWoken, perEvent, perUpdate, perTrack, perForget}}
	g.add(r, "exact", count(s.of(100_000))+" exact", ours, knative)
	g.add(r, "selectors", count(s.of(10_000))+" selectors", ours, knative)
	return g.table("References")
}

func costTable(r results) string {
	g := grid{metrics: []metric{requests, watches, received, serverCPU, elapsed, kept}}
	for _, l := range layouts {
		for _, references := range curvePoints {
			g.add(r, costName(references, l), count(references)+", "+string(l), ours, oursWhole, perName, oneInformer, tuned)
		}
	}
	return g.table("Wanted pods")
}

func scaleTable(r results, s size) string {
	const residentLimit = 256 << 20
	var rows [][]string
	for _, mode := range [][2]string{{"", "streamed"}, {"-paged", "paged"}} {
		for _, m := range []metric{elapsed, cpu, kept, peak, resident} {
			small, haveSmall := r.figure("track"+mode[0], ours, m)
			large, haveLarge := r.figure("scale"+mode[0], ours, m)
			target := fmt.Sprintf("%d×, within a tenth: %s", scaleFactor, verdict(large <= noise*scaleFactor*small))
			if m == resident {
				target = "under " + formatBytes(residentLimit) + ": " + verdict(large < residentLimit)
			}
			if haveSmall && haveLarge {
				rows, mode[1] = append(rows, []string{mode[1], string(m), m.format(small), m.format(large), round(large/small) + "×", target}), ""
			}
		}
	}
	return table([]string{"Initial state", "Figure", count(int(s)) + " pods", count(scaleFactor*int(s)) + " pods", "Growth", "Target"}, rows)
}

// machines names the works only if they were not all measured alike.
func machines(r results) string {
	works := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(r)) {
		how := fmt.Sprintf("Medians of %d runs on %s", r[name].Runs, r[name].Machine)
		works[how] = append(works[how], name)
	}
	var text strings.Builder
	for _, how := range slices.Sorted(maps.Keys(works)) {
		text.WriteString(how)
		if len(works) > 1 {
			text.WriteString(": " + strings.Join(works[how], ", "))
		}
		text.WriteString(".\n")
	}
	return text.String()
}
