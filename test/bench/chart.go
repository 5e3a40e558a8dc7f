package main

import (
	"fmt"
	"math"
	"strings"
)

// The chart's geometry, in pixels. Both axes of each panel are logarithmic.
const (
	chartTop                = 96
	panelWidth, panelHeight = 450, 250
	plotLeft, plotTop       = 76, 28
	plotWidth, plotHeight   = 340, 176
	chartWidth, chartHeight = 2 * panelWidth, chartTop + 2*panelHeight
)

// A panel plots one figure. Its ticks are in ascending order, and the first and last bound it.
type panel struct {
	title  string
	metric metric
	ticks  []float64
}

var panels = []panel{
	{"Memory kept", kept, []float64{100 << 10, 1 << 20, 10 << 20, 100 << 20, 500 << 20}},
	{"Bytes received", received, []float64{1 << 10, 32 << 10, 1 << 20, 32 << 20, 200 << 20}},
	{"CPU of the API server", serverCPU, []float64{0.001, 0.01, 0.1, 1, 30}},
	{"Requests", requests, []float64{1, 10, 100, 1000, 10_000}},
}

// curves differ in their dashes as well as their colours. duckwatch is drawn last, on top.
var curves = []struct{ contender, label, style string }{
	{tuned, "tuned controller-runtime", `stroke="#c05621" stroke-width="2" stroke-dasharray="8 4"`},
	{oneInformer, "one informer of all pods", `stroke="#718096" stroke-width="2" stroke-dasharray="2 3"`},
	{perName, "an informer for each name", `stroke="#2f855a" stroke-width="2" stroke-dasharray="10 3 2 3"`},
	{ours, "duckwatch", `stroke="#2b6cb0" stroke-width="3"`},
}

// along returns how far a value is from low towards high, on a logarithmic scale.
func along(value, low, high float64) float64 { return math.Log(value/low) / math.Log(high/low) }

// chart draws the cost against the number of references. It shows the spread ones, which are
// the dearer for duckwatch.
func chart(r results) string {
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#111" role="img">`+"\n", chartWidth, chartHeight)
	svg.WriteString(`<title>Cost against the number of references</title><rect width="100%" height="100%" fill="#fff"/>` + "\n" +
		`<text x="16" y="26" font-size="16" font-weight="bold">What it costs to read one field of some of 20,000 pods</text>` + "\n" +
		`<text x="16" y="46" fill="#555">Lower is better. The scales are logarithmic.</text>` + "\n")
	for i, c := range curves {
		fmt.Fprintf(&svg, `<path d="M%d 72h36" %s/><text x="%d" y="76">%s</text>`+"\n", 16+220*i, c.style, 58+220*i, c.label)
	}
	for i, p := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n%s</g>\n", i%2*panelWidth+plotLeft, chartTop+i/2*panelHeight+plotTop, p.draw(r))
	}
	return svg.String() + "</svg>\n"
}

func (p panel) draw(r results) string {
	x := func(references int) float64 {
		return plotWidth * along(float64(references), 1, float64(curvePoints[len(curvePoints)-1]))
	}
	y := func(value float64) float64 {
		return plotHeight * (1 - along(value, p.ticks[0], p.ticks[len(p.ticks)-1]))
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<text y="-12" font-weight="bold">%s</text><text x="%d" y="%d" text-anchor="middle" fill="#555">references</text>`+"\n", p.title, plotWidth/2, plotHeight+32)
	for _, tick := range p.ticks {
		fmt.Fprintf(&svg, `<path d="M0 %.0fh%d" stroke="#e2e8f0"/><text x="-8" y="%.0f" text-anchor="end" fill="#555">%s</text>`+"\n", y(tick), plotWidth, y(tick)+4, p.metric.format(tick))
	}
	for _, references := range curvePoints {
		fmt.Fprintf(&svg, `<text x="%.0f" y="%d" text-anchor="middle" fill="#555">%s</text>`+"\n", x(references), plotHeight+16, count(references))
	}
	for _, c := range curves {
		var points, values []string
		for _, references := range curvePoints {
			if value, _ := r.figure(costName(references, spread), c.contender, p.metric); value > 0 {
				points = append(points, fmt.Sprintf("%.0f,%.0f", x(references), y(value)))
				values = append(values, fmt.Sprintf("%s references: %s", count(references), p.metric.format(value)))
			}
		}
		fmt.Fprintf(&svg, `<polyline points="%s" fill="none" %s><title>%s, %s</title></polyline>`+"\n", strings.Join(points, " "), c.style, c.label, strings.Join(values, "; "))
	}
	return svg.String()
}
