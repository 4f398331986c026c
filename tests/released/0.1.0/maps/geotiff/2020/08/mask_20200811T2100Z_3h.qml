<qgis version="3.22.0" styleCategories="Symbology">
<pipe><rasterrenderer type="paletted" band="1" opacity="1" alphaBand="-1" nodataColor="154,154,154,255"><colorPalette><paletteEntry value="0" label="dry" color="#f7f3e8" alpha="255"/><paletteEntry value="1" label="rain" color="#1f6fc4" alpha="255"/><paletteEntry value="255" label="no data" color="#9a9a9a" alpha="255"/></colorPalette></rasterrenderer></pipe>
</qgis>
