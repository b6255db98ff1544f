# Every preset that downloads nothing, on every data set that you name
caption: All presets
variants: all
published: [III, IX, X, sf-gfvf-1, sf-gfvf-2]
